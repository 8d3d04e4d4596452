#include "placement/survey.h"

enum {
    DRAWN = 8,
    DRAWS_MAX = 8,
    FEED_HOLDERS_MAX = 8,
    TAG_SHIFT = 16,
};
_Static_assert(SHORTLIST_MAX >= DRAWN + 2 + 2 * RECENT_WAYS + FEED_HOLDERS_MAX, "all sources fit");

static bool enlist(struct shortlist *shortlist, struct target *target)
{
    for (size_t i = 0; i < shortlist->pool.count; i++) {
        if (shortlist->targets[i] == target)
            return false;
    }
    if (!target)
        return false;
    shortlist->targets[shortlist->pool.count++] = target;
    return true;
}

/* In a large fleet each target is cold, so all of a draw are fetched before any is looked at. */
static void draw_targets(struct target *drawn[DRAWN], const struct pool *pool,
                         struct random *random)
{
    for (size_t i = 0; i < DRAWN; i++) {
        struct target *target = drawn[i] = pool->targets[random_next(random) % pool->count];
        __builtin_prefetch(target);
        __builtin_prefetch(&target->load);
        __builtin_prefetch(&target->load.backlog);
        __builtin_prefetch(&target->load.token_s);
        __builtin_prefetch(&target->foreign);
    }
    for (size_t i = 0; i < DRAWN; i++) {
        __builtin_prefetch(&drawn[i]->engine->healthy);
        __builtin_prefetch(&drawn[i]->engine->breaker);
        __builtin_prefetch(&drawn[i]->engine->roles);
    }
}

static bool enlist_at_random(struct shortlist *shortlist, struct placer *placer,
                             const struct placement_request *request)
{
    for (size_t draws = 0; draws < DRAWS_MAX && shortlist->pool.count < DRAWN; draws++) {
        struct target *drawn[DRAWN];
        draw_targets(drawn, request->pool, &placer->random);
        for (size_t i = 0; i < DRAWN && shortlist->pool.count < DRAWN; i++) {
            if (placement_exclusion(placer->placement, request, drawn[i]) == EXCLUSION_NONE)
                enlist(shortlist, drawn[i]);
        }
    }
    return shortlist->pool.count == DRAWN;
}

static _Atomic uint32_t *row_of(struct placer *placer, uint64_t branch_hash)
{
    return placer->placement->recent_targets.entries[branch_hash % RECENT_ROWS];
}

static uint32_t tag_of(uint64_t branch_hash)
{
    return (uint32_t)(branch_hash >> 48) | 1;
}

static void add_recent(struct placer *placer, uint64_t branch_hash, uint32_t slot)
{
    _Atomic uint32_t *row = row_of(placer, branch_hash);
    uint32_t entry = tag_of(branch_hash) << TAG_SHIFT | slot;
    size_t victim = random_next(&placer->random) % RECENT_WAYS;
    for (size_t way = 0; way < RECENT_WAYS; way++) {
        uint32_t other = row[way];
        if (other == entry)
            return;
        if (other >> TAG_SHIFT != entry >> TAG_SHIFT)
            victim = way;
    }
    atomic_store_explicit(&row[victim], entry, memory_order_relaxed);
}

static void enlist_recent(struct shortlist *shortlist, struct placer *placer,
                          const struct pool *pool, uint64_t branch_hash)
{
    const _Atomic uint32_t *row = row_of(placer, branch_hash);
    for (size_t way = 0; way < RECENT_WAYS; way++) {
        uint32_t entry = row[way];
        if (entry >> TAG_SHIFT == tag_of(branch_hash))
            enlist(shortlist, pool_find(pool, (uint16_t)entry));
    }
}

static void enlist_by_history(struct shortlist *shortlist, struct placer *placer,
                              const struct placement_request *request)
{
    const struct routing_key *key = request->key;
    struct history_hit hit = history_match(placer->placement->history, key, NULL, 0);
    if (hit.blocks == 0)
        return;
    enlist(shortlist, pool_find(request->pool, hit.holder.slot));
    if (hit.shared_blocks > 0)
        enlist(shortlist, pool_find(request->pool, hit.sharer_slot));

    shortlist->branch_hash = hash_scramble(key->blocks[hit.blocks - 1].hash ^ key->scope);
    enlist_recent(shortlist, placer, request->pool, shortlist->branch_hash);
    shortlist->latest_slot = hit.holder.slot;
}

static void enlist_by_feeds(struct shortlist *shortlist, struct placer *placer,
                            const struct placement_request *request)
{
    const struct exact_knowledge *exact = &request->exact;
    uint32_t longest = 0;
    for (size_t i = 0; i < exact->count; i++) {
        if (exact->matches[i].tokens > longest &&
            pool_find(request->pool, exact->matches[i].holder.slot))
            longest = exact->matches[i].tokens;
    }

    /* From a random start, so that all the holders of a common prefix get their turn. */
    uint64_t start = (uint32_t)random_next(&placer->random);
    for (size_t i = 0, added = 0; i < exact->count && added < FEED_HOLDERS_MAX; i++) {
        const struct exact_match *match = &exact->matches[(start + i) % exact->count];
        if (match->tokens == longest)
            added += enlist(shortlist, pool_find(request->pool, match->holder.slot));
    }
}

bool shortlist_draw(struct shortlist *shortlist, struct placer *placer,
                    const struct placement_request *request)
{
    if (request->pool->count <= POOL_SMALL_MAX || !request->policy->takes_shortlist)
        return false;

    shortlist->pool = (struct pool){request->pool->model, shortlist->targets};
    shortlist->branch_hash = 0;
    if (!enlist_at_random(shortlist, placer, request))
        return false;
    enlist_by_history(shortlist, placer, request);
    enlist_by_feeds(shortlist, placer, request);

    /* An adapter is like a prefix that all its requests share: it is best where it already runs. */
    if (request->pool->model->is_adapter)
        enlist_recent(shortlist, placer, request->pool, request->pool->model->name_hash);
    return true;
}

void shortlist_remember(const struct shortlist *shortlist, struct placer *placer,
                        const struct target *chosen)
{
    if (shortlist->pool.model->is_adapter)
        add_recent(placer, shortlist->pool.model->name_hash, chosen->slot);

    /* A prefix with one holder is found by the history alone. */
    if (!shortlist->branch_hash || chosen->slot == shortlist->latest_slot)
        return;
    add_recent(placer, shortlist->branch_hash, shortlist->latest_slot);
    add_recent(placer, shortlist->branch_hash, chosen->slot);
}
