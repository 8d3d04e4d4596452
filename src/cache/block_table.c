#include "cache/block_table.h"

#include "base/macros.h"

#include <stdlib.h>

enum {
    ROWS_MIN = 16,
    PREFETCH_ROWS = 16,
    PREFETCH_CHAINS = 64,
    LINK_MASK = (1 << 26) - 1,
    ROWS_MAX = LINK_MASK,
    MARKS = 6,
    MARKS_MASK = (1 << MARKS) - 1,
};

static struct chain_head *head_of(const struct block_table *table, uint64_t handle)
{
    return &table->heads[hash_scramble(handle ^ table->seed) & (table->head_count - 1)];
}

static uint32_t mark_of(const struct block_table *table, uint64_t handle)
{
    return 1U << ((hash_scramble(handle ^ table->seed) >> 32) * MARKS >> 32);
}

/* The link at which to start a search, or zero if it is bound to fail. */
static uint32_t first_link(const struct block_table *table, uint64_t handle)
{
    struct chain_head head = *head_of(table, handle);
    return head.marks & mark_of(table, handle) ? head.first : 0;
}

static uint32_t link_to(const struct block_table *table, const struct row *row)
{
    return (uint32_t)(row - table->rows) + 1;
}

static void chain(struct block_table *table, struct row *row)
{
    struct chain_head *head = head_of(table, row->handle);
    uint32_t marks = head->marks | mark_of(table, row->handle);
    row->next = head->first;
    *head = (struct chain_head){link_to(table, row) & LINK_MASK, marks & MARKS_MASK};
}

/* NULL leaves the array as it was. */
static void *resize(struct budget *budget, void *array, size_t old_bytes, size_t bytes)
{
    size_t taken = MAX(bytes, old_bytes);
    if (!budget_take(budget, taken - old_bytes))
        return NULL;
    void *resized = realloc(array, bytes);
    budget_return(budget, taken - (resized ? bytes : old_bytes));
    return resized;
}

static bool resize_rows(struct block_table *table, uint32_t needed)
{
    uint32_t capacity = needed + MAX(needed / 8, ROWS_MIN);
    struct row *rows = resize(table->budget, table->rows, table->row_capacity * sizeof *rows,
                              capacity * sizeof *rows);
    if (!rows)
        return false;
    table->rows = rows;
    table->row_capacity = capacity;
    return true;
}

/* The chains must be made again if this succeeds. */
static bool resize_heads(struct block_table *table, uint32_t needed)
{
    uint32_t count = ROWS_MIN;
    while (count < needed)
        count *= 2;
    struct chain_head *heads = resize(table->budget, table->heads,
                                      table->head_count * sizeof *heads, count * sizeof *heads);
    if (!heads)
        return false;
    table->heads = heads;
    table->head_count = count;
    return true;
}

/* Closes up the vacant rows, and makes every chain anew. */
static void rebuild(struct block_table *table)
{
    memset(table->heads, 0, table->head_count * sizeof *table->heads);
    struct row *kept = table->rows;
    for (uint32_t i = 0; i < table->row_count; i++) {
        if (i + PREFETCH_ROWS < table->row_count)
            __builtin_prefetch(head_of(table, table->rows[i + PREFETCH_ROWS].handle));
        if (table->rows[i].state) {
            *kept = table->rows[i];
            chain(table, kept++);
        }
    }
    table->row_count = table->count;
    table->first_vacant = 0;
}

struct row *block_table_find(const struct block_table *table, uint64_t handle)
{
    uint32_t link = table->count ? first_link(table, handle) : 0;
    while (link && table->rows[link - 1].handle != handle)
        link = table->rows[link - 1].next;
    return link ? &table->rows[link - 1] : NULL;
}

struct row *block_table_add(struct block_table *table, uint64_t handle, uint32_t state)
{
    if (table->count == ROWS_MAX)
        return NULL;
    if (table->count == table->head_count) {
        if (!resize_heads(table, table->count + 1))
            return NULL;
        rebuild(table);
    }
    if (table->count == table->row_capacity && !resize_rows(table, table->count))
        return NULL;

    struct row *row;
    if (table->first_vacant) {
        row = &table->rows[table->first_vacant - 1];
        table->first_vacant = row->next;
    } else {
        row = &table->rows[table->row_count++];
    }
    *row = (struct row){.handle = handle, .state = state};
    chain(table, row);
    table->count++;
    return row;
}

void block_table_remove(struct block_table *table, struct row *row)
{
    struct chain_head *head = head_of(table, row->handle);
    uint32_t link = head->first;
    *head = (struct chain_head){0};
    while (link) {
        struct row *other = &table->rows[link - 1];
        link = other->next;
        if (other != row)
            chain(table, other);
    }
    *row = (struct row){.next = table->first_vacant & LINK_MASK};
    table->first_vacant = link_to(table, row);
    table->count--;
}

void block_table_prefetch_heads(const struct block_table *table, const uint64_t *handles,
                                size_t count)
{
    for (size_t i = 0; i < count && table->count; i++)
        __builtin_prefetch(head_of(table, handles[i]));
}

void block_table_prefetch_rows(const struct block_table *table, const uint64_t *handles,
                               size_t count)
{
    uint32_t links[PREFETCH_CHAINS];
    size_t chains = 0;
    for (size_t i = 0; i < MIN(count, PREFETCH_CHAINS) && table->count; i++) {
        links[chains] = first_link(table, handles[i]);
        chains += links[chains] != 0;
    }

    /* All chains are followed abreast, so that their waits for memory overlap. */
    while (chains > 0) {
        for (size_t i = 0; i < chains; i++) {
            __builtin_prefetch(&table->rows[links[i] - 1].handle);
            __builtin_prefetch(&table->rows[links[i] - 1].state);
        }
        size_t longer = 0;
        for (size_t i = 0; i < chains; i++) {
            links[longer] = table->rows[links[i] - 1].next;
            longer += links[longer] != 0;
        }
        chains = longer;
    }
}

void block_table_trim(struct block_table *table)
{
    if (table->count == 0) {
        block_table_empty(table);
    } else if (table->count + ROWS_MIN < table->row_capacity / 2) {
        resize_heads(table, table->count);
        rebuild(table);
        resize_rows(table, table->count);
    }
}

void block_table_empty(struct block_table *table)
{
    budget_return(table->budget, table->row_capacity * sizeof *table->rows +
                                     table->head_count * sizeof *table->heads);
    free(table->rows);
    free(table->heads);
    *table = (struct block_table){.budget = table->budget, .seed = table->seed};
}
