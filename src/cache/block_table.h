/*
 * A table of blocks by handle, for one thread.
 *
 * Rows lie in one array in order of arrival, and are chained from a small array of heads. So a
 * store writes next to the last one, and growth moves no row. A block costs at most 35 bytes.
 */
#pragma once

#include "base/budget.h"
#include "base/hash.h"

struct row {
    uint64_t handle;
    uint64_t key;
    uint32_t state;     /* Zero in a vacant row. */
    uint32_t next : 26; /* Like all links, a position plus one. */
    uint32_t usable : 1;
};

struct chain_head {
    uint32_t first : 26;

    /* Each row of the chain sets one, by its hash. Most searches that will fail end here. */
    uint32_t marks : 6;
};

/* Empty when all but the first two fields are zero. */
struct block_table {
    struct budget *budget;
    uint64_t seed;

    struct row *rows;
    uint32_t row_capacity;
    uint32_t row_count; /* Vacant rows included. */
    uint32_t count;
    uint32_t first_vacant;

    struct chain_head *heads;
    uint32_t head_count; /* A power of two. */
};

/* NULL if there is no such row. Rows last until the next addition or trimming. */
struct row *block_table_find(const struct block_table *table, uint64_t handle);

/* Adds a handle that is not in the table; `state` is not zero. NULL means that there is no room. */
struct row *block_table_add(struct block_table *table, uint64_t handle, uint32_t state);
void block_table_remove(struct block_table *table, struct row *row);

/* These start to fetch what searches will need. The second waits for what the first asked for. */
void block_table_prefetch_heads(const struct block_table *table, const uint64_t *handles,
                                size_t count);
void block_table_prefetch_rows(const struct block_table *table, const uint64_t *handles,
                               size_t count);

/* Gives memory back if much of the table is vacant. */
void block_table_trim(struct block_table *table);

/* Drops every row. The table can be used again. */
void block_table_empty(struct block_table *table);
