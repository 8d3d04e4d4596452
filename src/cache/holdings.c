#include "cache/holdings_layout.h"

#include "base/random.h"
#include "key/token_chain.h"

#include <stdlib.h>

/* Most matches end at once and some schemes are slow to hash, so strides start short. */
enum {
    STRIDE_BLOCKS_MIN = 2,
    STRIDE_BLOCKS_MAX = 512,
    PREFETCH_BLOCKS = 16,
};

struct holdings *holdings_create(size_t bytes_max)
{
    struct holdings *holdings = calloc(1, sizeof *holdings);
    if (!holdings)
        return NULL;
    holdings->budget.limit = bytes_max;
    holdings->seed = random_seed();

    /* By default, matches that overlap would keep the writer out for good. */
    pthread_rwlockattr_t attributes;
    pthread_rwlockattr_init(&attributes);
    pthread_rwlockattr_setkind_np(&attributes, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
    pthread_rwlock_init(&holdings->lock, &attributes);
    pthread_rwlockattr_destroy(&attributes);

    holdings->catalogue = (struct catalogue){.budget = &holdings->budget, .lock = &holdings->lock};
    return holdings;
}

void holdings_destroy(struct holdings *holdings)
{
    if (!holdings)
        return;
    pthread_rwlock_destroy(&holdings->lock);
    free(holdings);
}

size_t holdings_bytes(const struct holdings *holdings)
{
    return holdings->budget.used;
}

bool holdings_are_empty(const struct holdings *holdings)
{
    return holdings->nonempty_sets == 0;
}

/* One prompt's walk along the groups of one scheme. */
struct walk {
    struct holdings *holdings;
    const struct token_prompt *prompt;
    struct buffer *matches;
    uint64_t epoch;

    struct chain_scheme scheme;
    size_t open_count;
    struct open_match {
        size_t group;
        uint64_t unbroken; /* The sets that have held every block so far. */
    } open_matches[SET_GROUPS_MAX];
};

static void report(const struct walk *walk, size_t group, uint64_t sets, size_t blocks)
{
    size_t tokens = MIN(blocks * walk->scheme.block_tokens, walk->prompt->count);
    for (; sets && tokens; sets &= sets - 1) {
        const struct place *place = &walk->holdings->groups[group].places[__builtin_ctzll(sets)];
        struct exact_match match = {place->holder, (uint32_t)MIN(tokens, UINT32_MAX),
                                    walk->scheme.feed};
        if (place->first_epoch <= walk->epoch)
            BUFFER_PUSH(walk->matches, match);
    }
}

/* `keys` are those of the `count` blocks from `first`. */
static void advance(const struct walk *walk, struct open_match *open, size_t first,
                    const uint64_t *keys, size_t count)
{
    const struct catalogue *catalogue = &walk->holdings->catalogue;
    uint64_t names[STRIDE_BLOCKS_MAX];
    size_t fetched = 0;

    /* A block in many sets takes several entries, which often spill into the next bucket. */
    bool popular = open->unbroken & (open->unbroken - 1);

    for (size_t i = 0; i < count && open->unbroken; i++) {
        for (; fetched < MIN(i + PREFETCH_BLOCKS, count); fetched++) {
            names[fetched] = holdings_name(walk->holdings, open->group, keys[fetched]);
            const struct catalogue_bucket *home = catalogue_home(catalogue, names[fetched]);
            __builtin_prefetch(home);
            if (home && popular)
                __builtin_prefetch(home + 1);
        }

        uint64_t holding = catalogue_read(catalogue, names[i], open->unbroken);
        if (holding != open->unbroken) {
            report(walk, open->group, open->unbroken & ~holding, first + i);
            open->unbroken = holding;
        }
    }
}

static void walk_prompt(struct walk *walk)
{
    const struct chain_scheme *scheme = &walk->scheme;
    size_t rounding = scheme->short_last_block ? scheme->block_tokens - 1 : 0;
    size_t total = (walk->prompt->count + rounding) / scheme->block_tokens;
    size_t stride = STRIDE_BLOCKS_MIN;
    uint64_t previous = 0;

    for (size_t first = 0; first < total && walk->open_count > 0;) {
        uint64_t keys[STRIDE_BLOCKS_MAX];
        size_t count = MIN(stride, total - first);
        scheme->extend(scheme, walk->prompt, first, count, previous, keys);

        size_t still_running = 0;
        pthread_rwlock_rdlock(&walk->holdings->lock);
        for (size_t i = 0; i < walk->open_count; i++) {
            struct open_match open = walk->open_matches[i];
            advance(walk, &open, first, keys, count);
            if (first + count == total)
                report(walk, open.group, open.unbroken, total);
            else if (open.unbroken)
                walk->open_matches[still_running++] = open;
        }
        pthread_rwlock_unlock(&walk->holdings->lock);

        walk->open_count = still_running;
        previous = keys[count - 1];
        first += count;
        stride = MIN(stride * 4, STRIDE_BLOCKS_MAX);
    }
}

/* Takes the next scheme that has not been walked, with all its groups. False if there is none. */
static bool take_next_scheme(struct walk *walk, bool *walked)
{
    struct holdings *holdings = walk->holdings;
    walk->open_count = 0;

    pthread_rwlock_rdlock(&holdings->lock);
    walk->epoch = holdings->epoch;
    for (size_t i = 0; i < holdings->group_count; i++) {
        const struct set_group *group = &holdings->groups[i];
        if (walked[i] || !group->taken)
            continue;
        if (walk->open_count == 0)
            walk->scheme = group->scheme;
        if (chain_scheme_equal(&group->scheme, &walk->scheme)) {
            walk->open_matches[walk->open_count++] = (struct open_match){i, group->taken};
            walked[i] = true;
        }
    }
    pthread_rwlock_unlock(&holdings->lock);
    return walk->open_count > 0;
}

void holdings_match(struct holdings *holdings, const struct token_prompt *prompt,
                    struct buffer *matches)
{
    struct walk walk = {.holdings = holdings, .prompt = prompt, .matches = matches};
    bool walked[SET_GROUPS_MAX] = {false};
    while (take_next_scheme(&walk, walked))
        walk_prompt(&walk);
}

static void extend_token_chain(const struct chain_scheme *scheme, const struct token_prompt *prompt,
                               size_t first, size_t count, uint64_t previous, uint64_t *keys)
{
    if (first == 0)
        previous = token_chain_root(scheme->root, prompt->adapter, prompt->salt);
    token_chain_extend(scheme->root, previous, prompt->ids + first * scheme->block_tokens,
                       scheme->block_tokens, count, keys);
}

struct chain_scheme chain_scheme_of_tokens(uint64_t seed, uint32_t block_tokens)
{
    return (struct chain_scheme){.extend = extend_token_chain,
                                 .feed = "kv_events",
                                 .root = seed,
                                 .block_tokens = block_tokens};
}
