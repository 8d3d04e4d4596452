#include "cache/holdings_layout.h"

#include "base/invariant.h"
#include "cache/block_table.h"

#include <stdlib.h>

enum {
    PREFETCH_ROWS = 16
};

struct block_set {
    struct holdings *holdings;
    size_t group;
    size_t place;
    struct block_table blocks;

    /* For the rare name that several usable blocks share: how many there are besides the first. */
    struct block_table twins;

    size_t refusals; /* Since the last clearing. */
    bool is_nonempty;
};

static uint64_t bit_of(const struct block_set *set)
{
    return UINT64_C(1) << set->place;
}

static struct place *place_of(const struct block_set *set)
{
    return &set->holdings->groups[set->group].places[set->place];
}

static void note_emptiness(struct block_set *set)
{
    if (set->is_nonempty == (set->blocks.count > 0))
        return;
    set->is_nonempty = !set->is_nonempty;
    if (set->is_nonempty)
        set->holdings->nonempty_sets++;
    else
        set->holdings->nonempty_sets--;
}

/* AISLES_MAX if there is none. */
static size_t find_group(const struct holdings *holdings, const struct chain_scheme *scheme)
{
    size_t unused = holdings->group_count;
    for (size_t i = 0; i < holdings->group_count; i++) {
        const struct set_group *group = &holdings->groups[i];
        if (group->taken == 0)
            unused = MIN(unused, i);
        else if (group->taken != UINT64_MAX && chain_scheme_equal(&group->scheme, scheme))
            return i;
    }
    return unused;
}

struct block_set *block_set_open(struct holdings *holdings, const struct chain_scheme *scheme)
{
    INVARIANT(scheme->block_tokens > 0);
    size_t position = find_group(holdings, scheme);
    struct block_set *set = position < SET_GROUPS_MAX ? malloc(sizeof *set) : NULL;
    if (!set)
        return NULL;

    struct set_group *group = &holdings->groups[position];
    *set = (struct block_set){
        .holdings = holdings,
        .group = position,
        .place = (size_t)__builtin_ctzll(~group->taken),
        .blocks = {.budget = &holdings->budget, .seed = holdings->seed},
        .twins = {.budget = &holdings->budget, .seed = holdings->seed},
    };

    pthread_rwlock_wrlock(&holdings->lock);
    holdings->group_count = MAX(holdings->group_count, position + 1);
    group->scheme = *scheme;
    group->taken |= bit_of(set);
    *place_of(set) = (struct place){.first_epoch = ++holdings->epoch};
    pthread_rwlock_unlock(&holdings->lock);
    return set;
}

void block_set_close(struct block_set *set)
{
    if (!set)
        return;
    struct holdings *holdings = set->holdings;
    block_set_clear(set);

    pthread_rwlock_wrlock(&holdings->lock);
    holdings->groups[set->group].taken &= ~bit_of(set);
    pthread_rwlock_unlock(&holdings->lock);
    free(set);
}

void block_set_bind(struct block_set *set, struct holder holder)
{
    struct place *place = place_of(set);
    if (place->holder.slot == holder.slot && place->holder.identity == holder.identity)
        return;
    pthread_rwlock_wrlock(&set->holdings->lock);
    place->holder = holder;
    pthread_rwlock_unlock(&set->holdings->lock);
}

static uint64_t name_of(const struct block_set *set, uint64_t key)
{
    return holdings_name(set->holdings, set->group, key);
}

/* Enters a key in the catalogue. False means that there was no room. */
static bool list_key(struct block_set *set, uint64_t key)
{
    uint64_t name = name_of(set, key);
    enum listing listing = catalogue_add(&set->holdings->catalogue, name, set->place);
    if (listing != LISTING_PRESENT)
        return listing == LISTING_ADDED;

    struct row *twins = block_table_find(&set->twins, name);
    if (twins)
        twins->state++;
    return twins || block_table_add(&set->twins, name, 1);
}

static void unlist_key(struct block_set *set, uint64_t key)
{
    uint64_t name = name_of(set, key);
    struct row *twins = block_table_find(&set->twins, name);
    if (!twins) {
        catalogue_remove(&set->holdings->catalogue, name, set->place);
    } else if (--twins->state == 0) {
        block_table_remove(&set->twins, twins);
        block_table_trim(&set->twins);
    }
}

/* It leaves the prefetch to its callers, since GCC drops calls to a function that does no more. */
static const void *home_of(const struct block_set *set, uint64_t key)
{
    return catalogue_home(&set->holdings->catalogue, name_of(set, key));
}

void block_set_prefetch(const struct block_set *set, const uint64_t *handles, const uint64_t *keys,
                        size_t count)
{
    block_table_prefetch_heads(&set->blocks, handles, count);
    for (size_t i = 0; keys && i < count; i++)
        __builtin_prefetch(home_of(set, keys[i]));
    block_table_prefetch_rows(&set->blocks, handles, count);
    for (size_t i = 0; !keys && i < count; i++) {
        const struct row *row = block_table_find(&set->blocks, handles[i]);
        if (row)
            __builtin_prefetch(home_of(set, row->key));
    }
}

void block_set_clear(struct block_set *set)
{
    struct holdings *holdings = set->holdings;
    struct block_table *blocks = &set->blocks;
    set->refusals = 0;
    if (blocks->head_count == 0)
        return;

    pthread_rwlock_wrlock(&holdings->lock);
    place_of(set)->first_epoch = UINT64_MAX;
    pthread_rwlock_unlock(&holdings->lock);

    for (size_t i = 0; i < blocks->row_count; i++) {
        if (i + PREFETCH_ROWS < blocks->row_count)
            __builtin_prefetch(home_of(set, blocks->rows[i + PREFETCH_ROWS].key));
        if (blocks->rows[i].usable)
            unlist_key(set, blocks->rows[i].key);
    }
    block_table_empty(blocks);
    note_emptiness(set);

    /* Shrinking takes spare memory, which there may not have been until now. */
    catalogue_trim(&holdings->catalogue);

    pthread_rwlock_wrlock(&holdings->lock);
    place_of(set)->first_epoch = ++holdings->epoch;
    pthread_rwlock_unlock(&holdings->lock);
}

size_t block_set_blocks(const struct block_set *set)
{
    return set->blocks.count;
}

static struct held_block block_in(const struct row *row)
{
    return (struct held_block){row->handle, row->key, row->state, row->usable};
}

bool block_set_get(const struct block_set *set, uint64_t handle, struct held_block *block)
{
    const struct row *row = block_table_find(&set->blocks, handle);
    if (row)
        *block = block_in(row);
    return row != NULL;
}

/* False means that the block is left unusable, for want of room in the catalogue. */
static bool change(struct block_set *set, struct row *row, const struct held_block *block)
{
    bool wanted = block->state && block->usable;
    bool listed = row->usable;
    if (listed && (!wanted || row->key != block->key)) {
        unlist_key(set, row->key);
        listed = false;
    }
    if (wanted && !listed)
        listed = list_key(set, block->key);

    row->key = block->key;
    row->state = block->state;
    row->usable = listed;
    if (block->state == 0)
        block_table_remove(&set->blocks, row);
    return listed == wanted;
}

static bool add(struct block_set *set, const struct held_block *block)
{
    struct row *row = block_table_add(&set->blocks, block->handle, block->state);
    if (!row)
        return false;
    if (change(set, row, block))
        return true;
    block_table_remove(&set->blocks, row);
    return false;
}

bool block_set_put(struct block_set *set, const struct held_block *block)
{
    struct row *row = block_table_find(&set->blocks, block->handle);
    bool done = row ? change(set, row, block) : block->state == 0 || add(set, block);
    if (block->state == 0)
        block_table_trim(&set->blocks);
    if (!done && ++set->refusals > set->blocks.count)
        block_set_clear(set);
    note_emptiness(set);
    return done;
}

void block_set_revise(struct block_set *set,
                      void (*revise)(struct held_block *block, void *context), void *context)
{
    for (size_t i = 0; i < set->blocks.row_count; i++) {
        struct row *row = &set->blocks.rows[i];
        if (row->state) {
            struct held_block block = block_in(row);
            revise(&block, context);
            change(set, row, &block);
        }
    }
    block_table_trim(&set->blocks);
    note_emptiness(set);
}
