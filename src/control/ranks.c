/* Which data-parallel ranks an engine has: as set for it, as set for all, or as its metrics say. */
#include "control/ranks.h"

#include "control/watch.h"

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

bool engine_ranks_check(const struct options *options, struct problem *problem)
{
    struct rank_range range;
    for (size_t i = 0; i < options->engine_ranks.count; i++) {
        if (!read_range(options->engine_ranks.items[i], &range, problem))
            return problem_set(problem, "--engine-ranks: %s", problem->message);
    }
    return true;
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
