#include "batch/sql.h"

#include "base/invariant.h"

static bool check(struct store *store, int result)
{
    if (result == SQLITE_OK || result == SQLITE_ROW || result == SQLITE_DONE)
        return true;
    if (!store->has_failed) {
        store->is_disk_full = result == SQLITE_FULL;
        problem_set(&store->problem, "%s",
                    result == SQLITE_BUSY
                        ? "another process is using it; give each router a folder of its own"
                        : sqlite3_errmsg(store->database));
    }
    store->has_failed = true;
    return false;
}

static sqlite3_stmt *prepare(struct store *store, const char *query)
{
    struct statement *statement = store->statements;
    while (statement->query && statement->query != query)
        statement++;
    INVARIANT(statement < store->statements + STORE_STATEMENTS_MAX - 1);

    if (!statement->query &&
        check(store, sqlite3_prepare_v2(store->database, query, -1, &statement->prepared, NULL)))
        statement->query = query;
    return statement->prepared;
}

sqlite3_stmt *sql_rows(struct store *store, const char *query, struct sql_values values)
{
    sqlite3_stmt *rows = store->has_failed ? NULL : prepare(store, query);
    sqlite3_reset(rows);
    for (size_t i = 0; rows && i < values.count; i++) {
        struct sql_value value = values.items[i];
        int position = (int)i + 1;
        check(store, value.text.data ? sqlite3_bind_text(rows, position, value.text.data,
                                                         (int)value.text.length, SQLITE_TRANSIENT)
                                     : sqlite3_bind_int64(rows, position, value.number));
    }
    return rows;
}

bool sql_next(struct store *store, sqlite3_stmt *rows)
{
    if (store->has_failed)
        return false;
    int result = sqlite3_step(rows);
    return check(store, result) && result == SQLITE_ROW;
}

const char *sql_column(sqlite3_stmt *row, int column)
{
    const char *text = (const char *)sqlite3_column_text(row, column);
    return text ? text : "";
}

int sql_run(struct store *store, const char *query, struct sql_values values)
{
    sql_next(store, sql_rows(store, query, values));
    return store->has_failed ? 0 : sqlite3_changes(store->database);
}

int64_t sql_number(struct store *store, const char *query, struct sql_values values)
{
    sqlite3_stmt *rows = sql_rows(store, query, values);
    int64_t number = sql_next(store, rows) ? sqlite3_column_int64(rows, 0) : 0;
    sqlite3_reset(rows);
    return number;
}

bool sql_append(struct store *store, struct buffer *out, const char *query,
                struct sql_values values)
{
    sqlite3_stmt *rows = sql_rows(store, query, values);
    bool has_row = sql_next(store, rows);
    if (has_row)
        buffer_append_text(out, sql_column(rows, 0));
    sqlite3_reset(rows);
    return has_row;
}

void sql_script(struct store *store, const char *script)
{
    if (!store->has_failed)
        check(store, sqlite3_exec(store->database, script, NULL, NULL, NULL));
}

void sql_begin(struct store *store)
{
    sql_run(store, "BEGIN IMMEDIATE", NO_VALUES);
}

bool sql_commit(struct store *store)
{
    sql_run(store, "COMMIT", NO_VALUES);
    return !store->has_failed;
}
