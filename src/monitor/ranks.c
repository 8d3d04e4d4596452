/* Which data-parallel ranks an engine has: as set for it, as set for all, or as its metrics say. */
#include "monitor/ranks.h"

#include "monitor/watch.h"

struct rank_range {
    struct url url;
    uint64_t first;
    uint64_t last;
};

static bool read_range(const char *word, struct rank_range *range, struct problem *problem)
{
    const char *equals = strrchr(word, '=');
    struct slice rest = equals ? slice_of(equals + 1) : NO_SLICE;
    struct slice first = slice_cut(&rest, '-');
    if (!slice_to_unsigned(first, &range->first) ||
        !slice_to_unsigned(rest.data ? rest : first, &range->last) || range->last > INT16_MAX ||
        range->last < range->first || range->last - range->first >= RANKS_MAX)
        return problem_set(problem, "write URL=FIRST-LAST, with at most %d ranks", RANKS_MAX);
    return url_parse(slice_between(word, equals), &range->url, problem);
}

/* Reads a word of --prefill or --decode, which may be URL, URL@RANK or a port. */
static bool read_word(const char *word, struct url *url, int *rank)
{
    struct problem unused;
    struct slice address = slice_of(word);
    *rank = url_cut_rank(&address);
    return url_parse(address, url, &unused);
}

/* How one of those lists names an engine. */
struct naming {
    bool is_whole;
    size_t rank_count; /* It may exceed RANKS_MAX until the settings have been checked. */
    int ranks[RANKS_MAX];
};

static struct naming find_naming(const struct strings *words, const struct url *engine)
{
    struct naming naming = {0};
    size_t length = strlen(engine->text);
    for (size_t i = 0; i < words->count; i++) {
        struct url url;
        int rank;
        if (strncmp(words->items[i], engine->text, length) != 0 ||
            !read_word(words->items[i], &url, &rank) || url.text[length] != '\0')
            continue;

        naming.is_whole |= rank == NO_RANK;
        if (rank != NO_RANK && naming.rank_count++ < RANKS_MAX)
            naming.ranks[naming.rank_count - 1] = rank;
    }
    return naming;
}

/* Roles belong to engines, so the ranks of one cannot be shared out between them. */
static bool check_named_ranks(const char *flag, const struct strings *own,
                              const struct strings *other, struct problem *problem)
{
    for (size_t i = 0; i < own->count; i++) {
        struct url url;
        int rank;
        if (!read_word(own->items[i], &url, &rank) || rank == NO_RANK)
            continue;

        struct naming here = find_naming(own, &url);
        struct naming there = find_naming(other, &url);
        if (here.is_whole || there.is_whole || there.rank_count > 0)
            return problem_set(problem,
                               "%s names a rank of %s, so that engine cannot also be named whole "
                               "or in the other role",
                               flag, url.text);
        if (here.rank_count > RANKS_MAX)
            return problem_set(problem, "%s names over %d ranks of %s", flag, RANKS_MAX, url.text);
    }
    return true;
}

bool engine_ranks_check(const struct options *options, struct problem *problem)
{
    struct rank_range range;
    for (size_t i = 0; i < options->engine_ranks.count; i++) {
        if (!read_range(options->engine_ranks.items[i], &range, problem))
            return problem_set(problem, "--engine-ranks: %s", problem->message);
    }
    return check_named_ranks("--prefill", &options->prefill_urls, &options->decode_urls, problem) &&
           check_named_ranks("--decode", &options->decode_urls, &options->prefill_urls, problem);
}

static void set_range(struct engine *engine, int first, size_t count)
{
    int ranks[RANKS_MAX];
    for (size_t i = 0; i < count; i++)
        ranks[i] = first + (int)i;
    fleet_set_ranks(engine, ranks, count);
}

void ranks_set(struct watch *watch, const struct engine_stats *stats)
{
    const struct options *options = watch->monitor->options;
    struct engine *engine = watch->engine;
    if (engine->ranks_registered)
        return;

    struct naming naming = find_naming(&options->prefill_urls, &engine->url);
    if (naming.rank_count == 0)
        naming = find_naming(&options->decode_urls, &engine->url);
    if (naming.rank_count > 0) {
        fleet_set_ranks(engine, naming.ranks, naming.rank_count);
        return;
    }

    for (size_t i = 0; i < options->engine_ranks.count; i++) {
        struct rank_range range;
        struct problem unused;
        if (read_range(options->engine_ranks.items[i], &range, &unused) &&
            strcmp(range.url.text, engine->url.text) == 0) {
            set_range(engine, (int)range.first, range.last - range.first + 1);
            return;
        }
    }

    /* A page with no ranks, as while an engine starts, changes nothing. SGLang deals to its own. */
    size_t shown = stats->make == MAKE_VLLM ? stats->rank_count : 0;
    size_t count = options->rank_count ? (size_t)options->rank_count : shown;
    if (count == 1)
        fleet_set_ranks(engine, NULL, 0);
    else if (count > 1 && count == stats->rank_count)
        fleet_set_ranks(engine, stats->ranks, count);
    else if (count > 1 && engine_rank_count(engine) != count)
        set_range(engine, 0, count);
}
