#include "cache/holdings_layout.h"

#include "base/invariant.h"
#include "cache/shelf_table.h"

#include <stdlib.h>

enum {
    PREFETCH_ROWS = 16
};

struct shelf {
    struct holdings *holdings;
    size_t aisle;
    size_t place;
    struct shelf_table blocks;

    /* For the rare name that several usable blocks share: how many there are besides the first. */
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
        .blocks = {.budget = &holdings->budget, .seed = holdings->seed},
        .twins = {.budget = &holdings->budget, .seed = holdings->seed},
    };

    pthread_rwlock_wrlock(&holdings->lock);
    holdings->aisle_count = MAX(holdings->aisle_count, position + 1);
    aisle->scheme = *scheme;
    aisle->taken |= bit_of(shelf);
    *place_of(shelf) = (struct place){.first_epoch = ++holdings->epoch};
    pthread_rwlock_unlock(&holdings->lock);
    return shelf;
}

void shelf_close(struct shelf *shelf)
{
    if (!shelf)
        return;
    struct holdings *holdings = shelf->holdings;
    shelf_clear(shelf);

    pthread_rwlock_wrlock(&holdings->lock);
    holdings->aisles[shelf->aisle].taken &= ~bit_of(shelf);
    pthread_rwlock_unlock(&holdings->lock);
    free(shelf);
}

void shelf_bind(struct shelf *shelf, struct holder holder)
{
    struct place *place = place_of(shelf);
    if (place->holder.slot == holder.slot && place->holder.identity == holder.identity)
        return;
    pthread_rwlock_wrlock(&shelf->holdings->lock);
    place->holder = holder;
    pthread_rwlock_unlock(&shelf->holdings->lock);
}

static uint64_t name_of(const struct shelf *shelf, uint64_t key)
{
    return holdings_name(shelf->holdings, shelf->aisle, key);
}

/* Enters a key in the catalogue. False means that there was no room. */
static bool list_key(struct shelf *shelf, uint64_t key)
{
    uint64_t name = name_of(shelf, key);
    enum listing listing = catalogue_add(&shelf->holdings->catalogue, name, shelf->place);
    if (listing != LISTING_PRESENT)
        return listing == LISTING_ADDED;

    struct row *twins = shelf_table_find(&shelf->twins, name);
    if (twins)
        twins->state++;
    return twins || shelf_table_add(&shelf->twins, name, 1);
}

static void unlist_key(struct shelf *shelf, uint64_t key)
{
    uint64_t name = name_of(shelf, key);
    struct row *twins = shelf_table_find(&shelf->twins, name);
    if (!twins) {
        catalogue_remove(&shelf->holdings->catalogue, name, shelf->place);
    } else if (--twins->state == 0) {
        shelf_table_remove(&shelf->twins, twins);
        shelf_table_trim(&shelf->twins);
    }
}

/* It leaves the prefetch to its callers, since GCC drops calls to a function that does no more. */
static const void *home_of(const struct shelf *shelf, uint64_t key)
{
    return catalogue_home(&shelf->holdings->catalogue, name_of(shelf, key));
}

void shelf_prefetch(const struct shelf *shelf, const uint64_t *handles, const uint64_t *keys,
                    size_t count)
{
    shelf_table_prefetch_heads(&shelf->blocks, handles, count);
    for (size_t i = 0; keys && i < count; i++)
        __builtin_prefetch(home_of(shelf, keys[i]));
    shelf_table_prefetch_rows(&shelf->blocks, handles, count);
    for (size_t i = 0; !keys && i < count; i++) {
        const struct row *row = shelf_table_find(&shelf->blocks, handles[i]);
        if (row)
            __builtin_prefetch(home_of(shelf, row->key));
    }
}

void shelf_clear(struct shelf *shelf)
{
    struct holdings *holdings = shelf->holdings;
    struct shelf_table *blocks = &shelf->blocks;
    shelf->refusals = 0;
    if (blocks->head_count == 0)
        return;

    pthread_rwlock_wrlock(&holdings->lock);
    place_of(shelf)->first_epoch = UINT64_MAX;
    pthread_rwlock_unlock(&holdings->lock);

    for (size_t i = 0; i < blocks->row_count; i++) {
        if (i + PREFETCH_ROWS < blocks->row_count)
            __builtin_prefetch(home_of(shelf, blocks->rows[i + PREFETCH_ROWS].key));
        if (blocks->rows[i].usable)
            unlist_key(shelf, blocks->rows[i].key);
    }
    shelf_table_empty(blocks);
    note_stock(shelf);

    /* Shrinking takes spare memory, which there may not have been until now. */
    catalogue_trim(&holdings->catalogue);

    pthread_rwlock_wrlock(&holdings->lock);
    place_of(shelf)->first_epoch = ++holdings->epoch;
    pthread_rwlock_unlock(&holdings->lock);
}

size_t shelf_blocks(const struct shelf *shelf)
{
    return shelf->blocks.count;
}

static struct shelved block_in(const struct row *row)
{
    return (struct shelved){row->handle, row->key, row->state, row->usable};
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
    bool listed = row->usable;
    if (listed && (!wanted || row->key != block->key)) {
        unlist_key(shelf, row->key);
        listed = false;
    }
    if (wanted && !listed)
        listed = list_key(shelf, block->key);

    row->key = block->key;
    row->state = block->state;
    row->usable = listed;
    if (block->state == 0)
        shelf_table_remove(&shelf->blocks, row);
    return listed == wanted;
}

static bool add(struct shelf *shelf, const struct shelved *block)
{
    struct row *row = shelf_table_add(&shelf->blocks, block->handle, block->state);
    if (!row)
        return false;
    if (change(shelf, row, block))
        return true;
    shelf_table_remove(&shelf->blocks, row);
    return false;
}

bool shelf_put(struct shelf *shelf, const struct shelved *block)
{
    struct row *row = shelf_table_find(&shelf->blocks, block->handle);
    bool done = row ? change(shelf, row, block) : block->state == 0 || add(shelf, block);
    if (block->state == 0)
        shelf_table_trim(&shelf->blocks);
    if (!done && ++shelf->refusals > shelf->blocks.count)
        shelf_clear(shelf);
    note_stock(shelf);
    return done;
}

void shelf_revise(struct shelf *shelf, void (*revise)(struct shelved *block, void *context),
                  void *context)
{
    for (size_t i = 0; i < shelf->blocks.row_count; i++) {
        struct row *row = &shelf->blocks.rows[i];
        if (row->state) {
            struct shelved block = block_in(row);
            revise(&block, context);
            change(shelf, row, &block);
        }
    }
    shelf_table_trim(&shelf->blocks);
    note_stock(shelf);
}
