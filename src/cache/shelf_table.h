/*
 * The hash table under shelves and holdings: rows of 64-bit words, found by linear probing.
 *
 * Its size is any number, not a power of two, so that it can grow in small steps and stay between
 * 65% and 85% full. One thread writes. Others may call shelf_table_read meanwhile, if they hold the
 * room's lock for reading.
 */
#pragma once

#include "base/budget.h"
#include "base/hash.h"

#include <pthread.h>

/* What all the tables of one index share. */
struct room {
    struct budget budget;
    uint64_t seed;
    pthread_rwlock_t lock; /* Held for writing only to swap a few words, never to move rows. */
};

struct row {
    _Atomic uint64_t name;
    _Atomic uint64_t value; /* Zero in a vacant row. */
    uint64_t extra[];
};

struct shelf_table {
    struct room *room;
    char *rows;
    size_t row_bytes;
    size_t capacity;
    bool shared;              /* Other threads read it. */
    _Atomic uint64_t version; /* Odd while rows are moving up to close a hole. */
    size_t count;
};

static inline struct row *shelf_table_row(const struct shelf_table *table, size_t position)
{
    return (struct row *)(void *)(table->rows + position * table->row_bytes);
}

static inline size_t shelf_table_home(const struct shelf_table *table, uint64_t name)
{
    return (size_t)((hash_scramble(name ^ table->room->seed) >> 32) * table->capacity >> 32);
}

static inline size_t shelf_table_next(const struct shelf_table *table, size_t position)
{
    return position + 1 == table->capacity ? 0 : position + 1;
}

/* The row with that name, or else the vacant row where it belongs. The table has rows. */
static inline struct row *shelf_table_probe(const struct shelf_table *table, uint64_t name)
{
    for (size_t at = shelf_table_home(table, name);; at = shelf_table_next(table, at)) {
        struct row *row = shelf_table_row(table, at);
        if (row->value == 0 || row->name == name)
            return row;
    }
}

/* For the writer. NULL if there is no such row. Rows move when the table next changes. */
static inline struct row *shelf_table_find(const struct shelf_table *table, uint64_t name)
{
    struct row *row = table->count ? shelf_table_probe(table, name) : NULL;
    return row && row->value ? row : NULL;
}

static inline void row_set(struct row *row, uint64_t value)
{
    atomic_store_explicit(&row->value, value, memory_order_release);
}

/* Starts to fetch the memory that a search for `name` will need. */
void shelf_table_prefetch(const struct shelf_table *table, uint64_t name);

/* For any thread. The value under that name, or zero. */
uint64_t shelf_table_read(const struct shelf_table *table, uint64_t name);

/* The row with that name, added with `value` if it is new. NULL means that there is no room. */
struct row *shelf_table_claim(struct shelf_table *table, uint64_t name, uint64_t value,
                              bool *added);

/* Only rows that follow `row`, up to the next vacant one, can move. */
void shelf_table_remove(struct shelf_table *table, struct row *row);

/* Gives memory back if much of the table is vacant. */
void shelf_table_trim(struct shelf_table *table);

/* Drops every row. The table can be used again. */
void shelf_table_empty(struct shelf_table *table);
