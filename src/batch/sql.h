/* Queries on the store's database. Every query is a literal, and its values are bound in order. */
#pragma once

#include "batch/store.h"

struct sql_value {
    struct slice text; /* Absent for a number. */
    int64_t number;
};

struct sql_values {
    const struct sql_value *items;
    size_t count;
};

/* clang-format off */
#define SQL_TEXT(string) {.text = slice_of(string)}
#define SQL_BUFFER(buffer) {.text = buffer_slice(buffer)}
#define SQL_NUMBER(value) {.number = (int64_t)(value)}
/* clang-format on */
#define WITH(...)                                           \
    ((struct sql_values){(struct sql_value[]){__VA_ARGS__}, \
                         COUNT_OF(((struct sql_value[]){__VA_ARGS__}))})
#define NO_VALUES ((struct sql_values){0})

/* The rows last until the same query is made again, or the store is settled. May be NULL. */
sqlite3_stmt *sql_rows(struct store *store, const char *query, struct sql_values values);
bool sql_next(struct store *store, sqlite3_stmt *rows);

/* Empty for a NULL. */
const char *sql_column(sqlite3_stmt *row, int column);

/* Returns how many rows were changed. */
int sql_run(struct store *store, const char *query, struct sql_values values);

/* These give the first column of the first row. With no row they give zero, and false. */
int64_t sql_number(struct store *store, const char *query, struct sql_values values);
bool sql_append(struct store *store, struct buffer *out, const char *query,
                struct sql_values values);

/* For statements that take no values, and run once. */
void sql_script(struct store *store, const char *script);

void sql_begin(struct store *store);
bool sql_commit(struct store *store);
