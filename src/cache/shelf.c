#include "cache/holdings_layout.h"

#include "base/invariant.h"

#include <stdlib.h>

/* A block's row has its state in the low half of the value, and its key as the extra word. */
#define USABLE (UINT64_C(1) << 32)

enum {
    PREFETCH_ROWS = 16
};

struct shelf {
    struct holdings *holdings;
    size_t aisle;
    size_t place;
    struct shelf_table blocks;

    /* For the rare key that several usable handles share: how many there are besides the first. */
    struct shelf_table twins;

    size_t refusals; /* Since the last clearing. */
    bool stocked;
};

static uint64_t bit_of(const struct shelf *shelf)
{
    return UINT64_C(1) << shelf->place;
}

static struct place *place_of(const struct shelf *shelf)
{
    return &shelf->holdings->aisles[shelf->aisle].places[shelf->place];
}

static void note_stock(struct shelf *shelf)
{
    if (shelf->stocked == (shelf->blocks.count > 0))
        return;
    shelf->stocked = !shelf->stocked;
    if (shelf->stocked)
        shelf->holdings->stocked_shelves++;
    else
        shelf->holdings->stocked_shelves--;
}

/* AISLES_MAX if there is none. */
static size_t find_aisle(const struct holdings *holdings, const struct chain_scheme *scheme)
{
    size_t unused = holdings->aisle_count;
    for (size_t i = 0; i < holdings->aisle_count; i++) {
        const struct aisle *aisle = &holdings->aisles[i];
        if (aisle->taken == 0)
            unused = MIN(unused, i);
        else if (aisle->taken != UINT64_MAX && chain_scheme_equal(&aisle->scheme, scheme))
            return i;
    }
    return unused;
}

struct shelf *shelf_open(struct holdings *holdings, const struct chain_scheme *scheme)
{
    INVARIANT(scheme->block_tokens > 0);
    size_t position = find_aisle(holdings, scheme);
    struct shelf *shelf = position < AISLES_MAX ? malloc(sizeof *shelf) : NULL;
    if (!shelf)
        return NULL;

    struct aisle *aisle = &holdings->aisles[position];
    *shelf = (struct shelf){
        .holdings = holdings,
        .aisle = position,
        .place = (size_t)__builtin_ctzll(~aisle->taken),
        .blocks = {.room = &holdings->room, .row_bytes = sizeof(struct row) + sizeof(uint64_t)},
        .twins = {.room = &holdings->room, .row_bytes = sizeof(struct row)},
    };

    pthread_rwlock_wrlock(&holdings->room.lock);
    holdings->aisle_count = MAX(holdings->aisle_count, position + 1);
    aisle->scheme = *scheme;
    aisle->taken |= bit_of(shelf);
    *place_of(shelf) = (struct place){.first_epoch = ++holdings->epoch};
    pthread_rwlock_unlock(&holdings->room.lock);
    return shelf;
}

void shelf_close(struct shelf *shelf)
{
    if (!shelf)
        return;
    struct holdings *holdings = shelf->holdings;
    shelf_clear(shelf);

    pthread_rwlock_wrlock(&holdings->room.lock);
    holdings->aisles[shelf->aisle].taken &= ~bit_of(shelf);
    pthread_rwlock_unlock(&holdings->room.lock);
    free(shelf);
}

void shelf_bind(struct shelf *shelf, struct holder holder)
{
    struct place *place = place_of(shelf);
    if (place->holder.slot == holder.slot && place->holder.identity == holder.identity)
        return;
    pthread_rwlock_wrlock(&shelf->holdings->room.lock);
    place->holder = holder;
    pthread_rwlock_unlock(&shelf->holdings->room.lock);
}

/* Enters a key in the catalogue. False means that there was no room. */
static bool list_key(struct shelf *shelf, uint64_t key)
{
    uint64_t name = catalogue_name(shelf->aisle, key);
    bool added;
    struct row *row =
        shelf_table_claim(catalogue_shard(shelf->holdings, name), name, bit_of(shelf), &added);
    if (!row || added)
        return row != NULL;
    if (!(row->value & bit_of(shelf))) {
        row_set(row, row->value | bit_of(shelf));
        return true;
    }

    struct row *twins = shelf_table_claim(&shelf->twins, key, 1, &added);
    if (twins && !added)
        row_set(twins, twins->value + 1);
    return twins != NULL;
}

static void set_or_remove(struct shelf_table *table, struct row *row, uint64_t value)
{
    if (value) {
        row_set(row, value);
    } else {
        shelf_table_remove(table, row);
        shelf_table_trim(table);
    }
}

static void unlist_key(struct shelf *shelf, uint64_t key)
{
    struct row *twins = shelf_table_find(&shelf->twins, key);
    if (twins) {
        set_or_remove(&shelf->twins, twins, twins->value - 1);
        return;
    }

    uint64_t name = catalogue_name(shelf->aisle, key);
    struct shelf_table *shard = catalogue_shard(shelf->holdings, name);
    struct row *row = shelf_table_find(shard, name);
    INVARIANT(row);
    set_or_remove(shard, row, row->value & ~bit_of(shelf));
}

static void prefetch_key(const struct shelf *shelf, uint64_t key)
{
    uint64_t name = catalogue_name(shelf->aisle, key);
    shelf_table_prefetch(catalogue_shard(shelf->holdings, name), name);
}

void shelf_prefetch(const struct shelf *shelf, const uint64_t *handles, const uint64_t *keys,
                    size_t count)
{
    for (size_t i = 0; i < count; i++)
        shelf_table_prefetch(&shelf->blocks, handles[i]);
    for (size_t i = 0; i < count; i++) {
        const struct row *row = keys ? NULL : shelf_table_find(&shelf->blocks, handles[i]);
        if (keys || row)
            prefetch_key(shelf, keys ? keys[i] : row->extra[0]);
    }
}

void shelf_clear(struct shelf *shelf)
{
    struct holdings *holdings = shelf->holdings;
    struct shelf_table *blocks = &shelf->blocks;
    shelf->refusals = 0;
    if (blocks->capacity == 0)
        return;

    pthread_rwlock_wrlock(&holdings->room.lock);
    place_of(shelf)->first_epoch = UINT64_MAX;
    pthread_rwlock_unlock(&holdings->room.lock);

    for (size_t i = 0; i < blocks->capacity; i++) {
        if (i + PREFETCH_ROWS < blocks->capacity)
            prefetch_key(shelf, shelf_table_row(blocks, i + PREFETCH_ROWS)->extra[0]);
        const struct row *row = shelf_table_row(blocks, i);
        if (row->value & USABLE)
            unlist_key(shelf, row->extra[0]);
    }
    shelf_table_empty(blocks);
    note_stock(shelf);

    /* Shrinking takes spare memory, which there may not have been until now. */
    for (size_t i = 0; i < SHARD_COUNT; i++)
        shelf_table_trim(&holdings->shards[i]);

    pthread_rwlock_wrlock(&holdings->room.lock);
    place_of(shelf)->first_epoch = ++holdings->epoch;
    pthread_rwlock_unlock(&holdings->room.lock);
}

size_t shelf_blocks(const struct shelf *shelf)
{
    return shelf->blocks.count;
}

static struct shelved block_in(const struct row *row)
{
    return (struct shelved){row->name, row->extra[0], (uint32_t)row->value, row->value & USABLE};
}

bool shelf_get(const struct shelf *shelf, uint64_t handle, struct shelved *block)
{
    const struct row *row = shelf_table_find(&shelf->blocks, handle);
    if (row)
        *block = block_in(row);
    return row != NULL;
}

/* False means that the block is left unusable, for want of room in the catalogue. */
static bool change(struct shelf *shelf, struct row *row, const struct shelved *block)
{
    bool wanted = block->state && block->usable;
    bool listed = row->value & USABLE;
    if (listed && (!wanted || row->extra[0] != block->key)) {
        unlist_key(shelf, row->extra[0]);
        listed = false;
    }
    if (wanted && !listed)
        listed = list_key(shelf, block->key);

    if (block->state) {
        row->extra[0] = block->key;
        row_set(row, block->state | (listed ? USABLE : 0));
    } else {
        shelf_table_remove(&shelf->blocks, row);
    }
    return listed == wanted;
}

static bool store(struct shelf *shelf, const struct shelved *block)
{
    bool added;
    struct row *row = shelf_table_claim(&shelf->blocks, block->handle, block->state, &added);
    if (!row)
        return false;
    if (change(shelf, row, block))
        return true;
    if (added)
        shelf_table_remove(&shelf->blocks, row);
    return false;
}

bool shelf_put(struct shelf *shelf, const struct shelved *block)
{
    bool done = true;
    if (block->state) {
        done = store(shelf, block);
    } else {
        struct row *row = shelf_table_find(&shelf->blocks, block->handle);
        if (row)
            change(shelf, row, block);
        shelf_table_trim(&shelf->blocks);
    }

    if (!done && ++shelf->refusals > shelf->blocks.count)
        shelf_clear(shelf);
    note_stock(shelf);
    return done;
}

void shelf_revise(struct shelf *shelf, void (*revise)(struct shelved *block, void *context),
                  void *context)
{
    struct shelf_table *blocks = &shelf->blocks;
    if (blocks->count == 0)
        return;

    /* No row moves past a vacant one, so a round that starts there meets each exactly once. */
    size_t start = 0;
    while (shelf_table_row(blocks, start)->value)
        start++;

    for (size_t at = shelf_table_next(blocks, start); at != start;) {
        struct row *row = shelf_table_row(blocks, at);
        if (row->value) {
            struct shelved block = block_in(row);
            revise(&block, context);
            change(shelf, row, &block);
            if (block.state == 0)
                continue; /* Another row may have moved here. */
        }
        at = shelf_table_next(blocks, at);
    }
    shelf_table_trim(blocks);
    note_stock(shelf);
}
