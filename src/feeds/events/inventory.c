/*
 * Stores carry their tokens, so blocks are keyed by our own chain, and the engine's hashes serve
 * only as handles: to find a store's parent, and to find what a removal means.
 *
 * A block's state counts its copies in each lane, and has an age:
 *
 *     | doubted | age | lane 5 | ... | lane 0 |
 *
 * Two kinds of block expire. One is in a tier that has never reported a removal, as LMCache's does
 * not. The other has outlived a removal: a request can ask for the blocks that it reused to be
 * announced again, which looks like a second copy and is never taken back.
 */
#include "feeds/events/inventory.h"

#include "key/token_chain.h"

#include <stdlib.h>

enum {
    LANE_BITS = 4,
    COPIES_MAX = (1 << LANE_BITS) - 1,
    AGE_SHIFT = LANES_MAX * LANE_BITS,
    ALL_COPIES = (1 << AGE_SHIFT) - 1,
    AGE_MAX = 15,
    AGES_PER_LIFETIME = 8,
    DOUBTED = 1 << (AGE_SHIFT + 4),

    STRIDE_BLOCKS = 64,
};

static uint32_t one_copy(const struct inventory *inventory, const struct lane *lane)
{
    return 1U << (lane - inventory->lanes) * LANE_BITS;
}

static void drop_copies(struct held_block *block, uint32_t mask)
{
    block->state &= ~mask;
    if ((block->state & ALL_COPIES) == 0)
        block->state = 0;
}

void inventory_clear(struct inventory *inventory)
{
    for (size_t i = 0; i < inventory->sized_set_count; i++)
        block_set_close(inventory->sized_sets[i].set);
    inventory->sized_set_count = 0;
    inventory->lane_count = 0;
    inventory->has_skipped_stores = false;
    inventory->has_doubts = false;
    inventory->complete = true;
}

void inventory_bind(struct inventory *inventory, struct holder holder)
{
    inventory->holder = holder;
    for (size_t i = 0; i < inventory->sized_set_count; i++)
        block_set_bind(inventory->sized_sets[i].set, holder);
}

size_t inventory_blocks(const struct inventory *inventory)
{
    size_t blocks = 0;
    for (size_t i = 0; i < inventory->sized_set_count; i++)
        blocks += block_set_blocks(inventory->sized_sets[i].set);
    return blocks;
}

uint32_t inventory_block_tokens(const struct inventory *inventory)
{
    for (size_t i = 0; i < inventory->lane_count; i++) {
        if (inventory->lanes[i].tier == 0)
            return inventory->lanes[i].block_tokens;
    }
    return 0;
}

bool inventory_is_blind(const struct inventory *inventory)
{
    return inventory->has_skipped_stores && inventory_block_tokens(inventory) == 0;
}

static void miss(struct inventory *inventory, const char *cause, size_t count)
{
    kv_events_count_dropped(cause, count);
    inventory->complete = false;
}

static struct lane *find_lane(struct inventory *inventory, const struct kv_event *event)
{
    for (size_t i = 0; i < inventory->lane_count; i++) {
        struct lane *lane = &inventory->lanes[i];
        if (lane->tier == event->tier && lane->group == event->group)
            return lane;
    }
    return NULL;
}

static struct lane *claim_lane(struct inventory *inventory, const struct kv_event *event)
{
    struct lane *lane = find_lane(inventory, event);
    if (lane || inventory->lane_count == LANES_MAX)
        return lane;
    lane = &inventory->lanes[inventory->lane_count++];
    *lane = (struct lane){.tier = event->tier, .group = event->group, .evicts = event->tier == 0};
    return lane;
}

static struct sized_set *find_sized_set(struct inventory *inventory, uint32_t block_tokens)
{
    for (size_t i = 0; i < inventory->sized_set_count; i++) {
        if (inventory->sized_sets[i].block_tokens == block_tokens)
            return &inventory->sized_sets[i];
    }
    return NULL;
}

static void drop_lane(struct held_block *block, void *mask)
{
    drop_copies(block, *(const uint32_t *)mask);
}

/* What the lane stored under another size, it stored as partial blocks. */
static void resize_lane(struct inventory *inventory, struct lane *lane, uint32_t block_tokens)
{
    struct sized_set *sized_set = find_sized_set(inventory, lane->block_tokens);
    lane->block_tokens = block_tokens;
    if (!sized_set)
        return;

    for (size_t i = 0; i < inventory->lane_count; i++) {
        if (inventory->lanes[i].block_tokens == sized_set->block_tokens) {
            uint32_t mask = one_copy(inventory, lane) * COPIES_MAX;
            block_set_revise(sized_set->set, drop_lane, &mask);
            return;
        }
    }
    block_set_close(sized_set->set);
    *sized_set = inventory->sized_sets[--inventory->sized_set_count];
}

static struct block_set *claim_set(struct inventory *inventory, uint32_t block_tokens)
{
    struct sized_set *sized_set = find_sized_set(inventory, block_tokens);
    if (sized_set)
        return sized_set->set;

    struct chain_scheme scheme = chain_scheme_of_tokens(inventory->seed, block_tokens);
    struct block_set *set = block_set_open(inventory->holdings, &scheme);
    if (set) {
        block_set_bind(set, inventory->holder);
        inventory->sized_sets[inventory->sized_set_count++] = (struct sized_set){set, block_tokens};
    }
    return set;
}

/* The block is new again, and above doubt. */
static uint32_t with_copy(uint32_t state, uint32_t copy)
{
    bool saturated = (state & copy * COPIES_MAX) == copy * COPIES_MAX;
    return (state & ALL_COPIES) + (saturated ? 0 : copy);
}

/* Returns how many blocks found no room. */
static size_t put_block(const struct inventory *inventory, struct block_set *set, uint32_t copy,
                        const struct kv_event *event, struct held_block parent)
{
    size_t block_tokens = event->block_tokens;
    uint32_t *ids = malloc(MIN(event->block_count, STRIDE_BLOCKS) * block_tokens * sizeof *ids);
    if (!ids)
        return event->block_count;

    size_t refused = 0;
    uint64_t previous = parent.key;
    for (size_t first = 0; first < event->block_count; first += STRIDE_BLOCKS) {
        size_t count = MIN(event->block_count - first, STRIDE_BLOCKS);
        uint64_t handles[STRIDE_BLOCKS];
        uint64_t keys[STRIDE_BLOCKS];
        kv_event_handles(event, first, count, handles);
        kv_event_tokens(event, first * block_tokens, count * block_tokens, ids);
        token_chain_extend(inventory->seed, previous, ids, event->block_tokens, count, keys);
        previous = keys[count - 1];

        block_set_prefetch(set, handles, keys, count);
        for (size_t i = 0; i < count; i++) {
            /* A block that no prompt can match is kept, so that its children are not orphans. */
            bool usable = parent.usable && first + i < event->plain_blocks;

            /* One that we know keeps its key: an offload tier may say less about it. */
            struct held_block block = {handles[i], keys[i], 0, usable};
            block_set_get(set, handles[i], &block);
            block.state = with_copy(block.state, copy);
            refused += !block_set_put(set, &block);
        }
    }
    free(ids);
    return refused;
}

static void store_blocks(struct inventory *inventory, const struct kv_event *event)
{
    struct lane *lane = claim_lane(inventory, event);
    if (!lane) {
        kv_events_count_dropped("too_many_tiers", event->block_count);
        return;
    }
    if (event->block_count == 1 && event->block_tokens < lane->block_tokens) {
        kv_events_count_dropped("partial_block", 1);
        return;
    }
    if (lane->block_tokens != event->block_tokens)
        resize_lane(inventory, lane, event->block_tokens);

    struct block_set *set = claim_set(inventory, event->block_tokens);
    struct held_block parent = {
        .key = token_chain_root(inventory->seed, event->adapter, event->salt),
        .usable = true,
    };
    if (!set) {
        miss(inventory, "no_room", event->block_count);
    } else if (event->parent && !block_set_get(set, event->parent, &parent)) {
        miss(inventory, "unknown_parent", event->block_count);
    } else {
        size_t refused = put_block(inventory, set, one_copy(inventory, lane), event, parent);
        if (refused)
            miss(inventory, "no_room", refused);
    }
}

/* For an event that has hashes only: counts a copy in or out, in whichever set has the block. */
static void recount(struct inventory *inventory, const struct lane *lane,
                    const struct kv_event *event, struct block_set *set)
{
    uint32_t copy = one_copy(inventory, lane);
    for (size_t first = 0; first < event->block_count; first += STRIDE_BLOCKS) {
        size_t count = MIN(event->block_count - first, STRIDE_BLOCKS);
        uint64_t handles[STRIDE_BLOCKS];
        kv_event_handles(event, first, count, handles);
        block_set_prefetch(set, handles, NULL, count);

        for (size_t i = 0; i < count; i++) {
            struct held_block block;
            if (!block_set_get(set, handles[i], &block))
                continue;
            if (event->type == KV_EVENT_STORED) {
                block.state = with_copy(block.state, copy);
            } else if ((block.state & copy * COPIES_MAX) > copy) {
                block.state = ((block.state & ALL_COPIES) - copy) | DOUBTED;
                inventory->has_doubts = true;
            } else {
                drop_copies(&block, copy);
            }
            block_set_put(set, &block);
        }
    }
}

static bool is_indexed_group(const struct inventory *inventory, uint64_t group)
{
    for (size_t i = 0; i < inventory->lane_count; i++) {
        if (inventory->lanes[i].group == group)
            return true;
    }
    return false;
}

/* An offload tier may name the blocks that it has copied, and say nothing else. */
static void store_copies(struct inventory *inventory, const struct kv_event *event)
{
    const struct lane *lane =
        is_indexed_group(inventory, event->group) ? claim_lane(inventory, event) : NULL;
    for (size_t i = 0; lane && i < inventory->sized_set_count; i++)
        recount(inventory, lane, event, inventory->sized_sets[i].set);
}

static void apply_store(struct inventory *inventory, const struct kv_event *event)
{
    if (event->block_count == 0)
        return;

    bool has_every_token = event->token_count == event->block_count * event->block_tokens;
    bool is_indexable = event->whole_prefix && event->token_count > 0 && has_every_token;
    inventory->has_skipped_stores |= !is_indexable;
    inventory->has_named_adapter |= event->adapter.data != NULL;
    if (!event->whole_prefix)
        return;

    if (event->token_count == 0)
        store_copies(inventory, event);
    else if (has_every_token)
        store_blocks(inventory, event);
    else
        kv_events_count_dropped("token_count", event->block_count);
}

static void apply_removal(struct inventory *inventory, const struct kv_event *event)
{
    struct lane *lane = find_lane(inventory, event);
    if (!lane)
        return;
    lane->evicts = true;
    for (size_t i = 0; i < inventory->sized_set_count; i++)
        recount(inventory, lane, event, inventory->sized_sets[i].set);
}

bool inventory_apply(struct inventory *inventory, const struct kv_batch *batch)
{
    if (!batch->events)
        miss(inventory, "malformed", 1);

    bool cleared = false;
    for (size_t i = 0; i < unpack_count(batch->events); i++) {
        struct kv_event event;
        if (!kv_event_read(unpack_item(batch->events, i), &event)) {
            miss(inventory, "malformed", 1);
        } else if (event.type == KV_EVENT_STORED) {
            apply_store(inventory, &event);
        } else if (event.type == KV_EVENT_REMOVED) {
            apply_removal(inventory, &event);
        } else if (event.type == KV_EVENT_CLEARED) {
            inventory_clear(inventory);
            cleared = true;
        }
    }
    return cleared;
}

struct ageing {
    uint32_t steps;
    uint32_t expiring_lanes;
    bool doubts_remain;
};

static void age_block(struct held_block *block, void *context)
{
    struct ageing *ageing = context;
    uint32_t age = MIN((block->state >> AGE_SHIFT & AGE_MAX) + ageing->steps, AGE_MAX);
    block->state = (block->state & (ALL_COPIES | DOUBTED)) | age << AGE_SHIFT;
    if (age > AGES_PER_LIFETIME)
        drop_copies(block, block->state & DOUBTED ? ALL_COPIES : ageing->expiring_lanes);
    ageing->doubts_remain |= (block->state & DOUBTED) != 0;
}

void inventory_age(struct inventory *inventory, double now_s)
{
    double steps = (now_s - inventory->aged_s) / inventory->lifetime_s * AGES_PER_LIFETIME;
    if (steps < 1)
        return;
    inventory->aged_s = now_s;

    struct ageing ageing = {.steps = (uint32_t)MIN(steps, AGES_PER_LIFETIME)};
    for (size_t i = 0; i < inventory->lane_count; i++) {
        if (!inventory->lanes[i].evicts)
            ageing.expiring_lanes |= one_copy(inventory, &inventory->lanes[i]) * COPIES_MAX;
    }
    if (!ageing.expiring_lanes && !inventory->has_doubts)
        return;

    for (size_t i = 0; i < inventory->sized_set_count; i++)
        block_set_revise(inventory->sized_sets[i].set, age_block, &ageing);
    inventory->has_doubts = ageing.doubts_remain;
}
