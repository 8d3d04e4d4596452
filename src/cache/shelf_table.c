#include "cache/shelf_table.h"

#include "base/macros.h"

#include <sched.h>
#include <stdlib.h>
#include <sys/mman.h>

enum {
    ROWS_MIN = 16,
    SPARSE_PERCENT = 40,
    RESIZED_PERCENT = 65,
    FULL_PERCENT = 85,
    CACHE_LINE_BYTES = 64,
};

/* Larger tables bypass the heap, where the ones that they outgrew would stay resident. */
#define HEAP_BYTES_MAX (64 * KIB)

static char *allocate(struct room *room, size_t bytes)
{
    if (!budget_take(&room->budget, bytes))
        return NULL;

    char *rows;
    if (bytes <= HEAP_BYTES_MAX) {
        rows = calloc(1, bytes);
    } else {
        rows = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (rows == MAP_FAILED)
            rows = NULL;
        else
            madvise(rows, bytes, MADV_HUGEPAGE);
    }
    if (!rows)
        budget_return(&room->budget, bytes);
    return rows;
}

static void replace_rows(struct shelf_table *table, char *rows, size_t capacity)
{
    char *old_rows = table->rows;
    size_t old_bytes = table->capacity * table->row_bytes;

    if (table->shared)
        pthread_rwlock_wrlock(&table->room->lock);
    table->rows = rows;
    table->capacity = capacity;
    if (table->shared)
        pthread_rwlock_unlock(&table->room->lock);

    if (old_bytes <= HEAP_BYTES_MAX)
        free(old_rows);
    else
        munmap(old_rows, old_bytes);
    budget_return(&table->room->budget, old_bytes);
}

static void copy_row(const struct shelf_table *table, struct row *to, const struct row *from)
{
    for (size_t i = 0; i < (table->row_bytes - sizeof *to) / sizeof *to->extra; i++)
        to->extra[i] = from->extra[i];
    atomic_store_explicit(&to->name, from->name, memory_order_release);
    row_set(to, from->value);
}

/* Readers go on using the old rows until the new ones are ready. */
static bool resize(struct shelf_table *table)
{
    struct shelf_table resized = {
        .room = table->room,
        .row_bytes = table->row_bytes,
        .capacity = MAX(table->count * 100 / RESIZED_PERCENT, ROWS_MIN),
    };
    if (resized.capacity > UINT32_MAX)
        return false;
    resized.rows = allocate(table->room, resized.capacity * resized.row_bytes);
    if (!resized.rows)
        return false;

    /* Both tables are in order of hash, so this runs through each from end to end. */
    for (size_t i = 0; i < table->capacity; i++) {
        const struct row *row = shelf_table_row(table, i);
        if (row->value)
            copy_row(table, shelf_table_probe(&resized, row->name), row);
    }
    replace_rows(table, resized.rows, resized.capacity);
    return true;
}

void shelf_table_prefetch(const struct shelf_table *table, uint64_t name)
{
    if (table->capacity == 0)
        return;
    const char *home = (const char *)shelf_table_row(table, shelf_table_home(table, name));
    __builtin_prefetch(home);
    __builtin_prefetch(home + CACHE_LINE_BYTES);
}

uint64_t shelf_table_read(const struct shelf_table *table, uint64_t name)
{
    if (table->capacity == 0)
        return 0;
    for (;;) {
        uint64_t version = table->version;
        const struct row *row = shelf_table_probe(table, name);

        /* A row that was vacant may since have been given to another name. */
        uint64_t value = row->value;
        bool found = row->name == name;
        if (version % 2 == 0 && version == table->version)
            return found ? value : 0;
        if (table->version % 2)
            sched_yield();
    }
}

struct row *shelf_table_claim(struct shelf_table *table, uint64_t name, uint64_t value, bool *added)
{
    struct row *row = table->capacity ? shelf_table_probe(table, name) : NULL;
    *added = !row || row->value == 0;
    if (!*added)
        return row;

    if (!row || (table->count + 1) * 100 > table->capacity * FULL_PERCENT) {
        if (!resize(table))
            return NULL;
        row = shelf_table_probe(table, name);
    }
    atomic_store_explicit(&row->name, name, memory_order_release);
    row_set(row, value);
    table->count++;
    return row;
}

static size_t distance(const struct shelf_table *table, size_t from, size_t to)
{
    return to >= from ? to - from : to + table->capacity - from;
}

void shelf_table_remove(struct shelf_table *table, struct row *row)
{
    uint64_t version = table->version;
    atomic_store_explicit(&table->version, version + 1, memory_order_release);

    size_t hole = (size_t)((char *)row - table->rows) / table->row_bytes;
    for (size_t at = shelf_table_next(table, hole);; at = shelf_table_next(table, at)) {
        const struct row *follower = shelf_table_row(table, at);
        if (follower->value == 0)
            break;
        size_t home = shelf_table_home(table, follower->name);
        if (distance(table, home, at) >= distance(table, hole, at)) {
            copy_row(table, shelf_table_row(table, hole), follower);
            hole = at;
        }
    }
    row_set(shelf_table_row(table, hole), 0);
    table->count--;

    atomic_store_explicit(&table->version, version + 2, memory_order_release);
}

void shelf_table_trim(struct shelf_table *table)
{
    if (table->count == 0)
        shelf_table_empty(table);
    else if (table->capacity > ROWS_MIN && table->count * 100 < table->capacity * SPARSE_PERCENT)
        resize(table);
}

void shelf_table_empty(struct shelf_table *table)
{
    if (table->rows)
        replace_rows(table, NULL, 0);
    table->count = 0;
}
