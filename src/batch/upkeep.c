#include "batch/upkeep.h"

#include "base/clock.h"
#include "base/log.h"
#include "batch/lines.h"
#include "batch/sql.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define VALIDATION_STEP_BYTES MIB
enum {
    CLOSING_STEP_LINES = 1000
};

static int64_t now_s(void)
{
    return (int64_t)clock_unix_s();
}

/* Cuts off what a crash left beyond the last saved result, and removes a file with no results. */
static void publish_file(struct store *store, const char *id, int64_t bytes, int64_t life_s)
{
    if (bytes == 0) {
        store_remove_file(store, id);
        return;
    }

    /* Only the recorded length is ever served, so this just gives the space back. */
    int file = openat(store->files, id, O_WRONLY | O_CLOEXEC);
    if (file >= 0 && ftruncate(file, bytes) != 0)
        log_warning("cannot trim %s: %s", id, strerror(errno));
    if (file >= 0)
        close(file);
    sql_run(store, "UPDATE files SET expires_at = ? WHERE id = ?",
            WITH(SQL_NUMBER(now_s() + life_s), SQL_TEXT(id)));
}

/* `errors` holds OpenAI's error objects, or is empty. */
static void end_job(struct store *store, int64_t job, const char *status, struct slice errors)
{
    sql_begin(store);
    sqlite3_stmt *files =
        sql_rows(store,
                 "SELECT files.id, bytes, output_life_s FROM jobs JOIN files"
                 " ON files.id IN (output_file, error_file) WHERE number = ? ORDER BY bytes",
                 WITH(SQL_NUMBER(job)));
    while (sql_next(store, files))
        publish_file(store, sql_column(files, 0), sqlite3_column_int64(files, 1),
                     sqlite3_column_int64(files, 2));

    sql_run(store, "DELETE FROM lines WHERE job = ?", WITH(SQL_NUMBER(job)));
    sql_run(store,
            "UPDATE jobs SET status = ?, errors = '[' || nullif(?, '') || ']', ended_at = ?,"
            " credential = '', output_file = iif(completed > 0, output_file, NULL),"
            " error_file = iif(failed > 0, error_file, NULL) WHERE number = ?",
            WITH(SQL_TEXT(status), {errors}, SQL_NUMBER(now_s()), SQL_NUMBER(job)));

    struct buffer summary = {0};
    sql_append(store, &summary,
               "SELECT format('%s has ended as %s: %d of its %d requests succeeded', id, status,"
               " completed, total) FROM jobs WHERE number = ?",
               WITH(SQL_NUMBER(job)));
    if (sql_commit(store))
        log_info("%.*s", SLICE_PRINT(buffer_slice(&summary)));
    buffer_free(&summary);

    /* The write-ahead log would still hold the job's key. */
    sqlite3_wal_checkpoint_v2(store->database, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL);
}

static void add_result_file(struct store *store, int64_t job, const char *kind,
                            char id[STORE_ID_BYTES])
{
    store_make_id(id, "file-");
    sql_run(store,
            "INSERT INTO files SELECT ?, owner, json_quote(id || '_' || ? || '.jsonl'),"
            " 'batch_output', 0, ?, NULL FROM jobs WHERE number = ?",
            WITH(SQL_TEXT(id), SQL_TEXT(kind), SQL_NUMBER(now_s()), SQL_NUMBER(job)));
    int file = store_open_file(store, id, O_WRONLY | O_CREAT | O_EXCL);
    if (file >= 0)
        close(file);
}

static void start_job(struct store *store, int64_t job, const struct input_file *input)
{
    size_t count = input_file_count(input);
    sql_begin(store);
    for (size_t i = 0; i < count; i++) {
        const struct input_line *line = input_file_line(input, i);
        sql_run(store,
                "INSERT INTO lines (job, position, id_offset, id_length, body_offset, body_length)"
                " VALUES (?, ?, ?, ?, ?, ?)",
                WITH(SQL_NUMBER(job), SQL_NUMBER(i + 1), SQL_NUMBER(line->id_offset),
                     SQL_NUMBER(line->id_length), SQL_NUMBER(line->body_offset),
                     SQL_NUMBER(line->body_length)));
    }

    char output[STORE_ID_BYTES];
    char errors[STORE_ID_BYTES];
    add_result_file(store, job, "output", output);
    add_result_file(store, job, "error", errors);
    store_sync(store, store->files);
    sql_run(store,
            "UPDATE jobs SET status = 'in_progress', in_progress_at = ?1, total = ?2,"
            " last_position = ?2, model = nullif(?3, ''), output_file = ?4, error_file = ?5"
            " WHERE number = ?6",
            WITH(SQL_NUMBER(now_s()), SQL_NUMBER(count), SQL_BUFFER(&input->model),
                 SQL_TEXT(output), SQL_TEXT(errors), SQL_NUMBER(job)));

    /* A commit that failed may still have reached the disk, so only a restart removes these. */
    bool was_sound = !store->has_failed;
    if (!sql_commit(store) && !was_sound) {
        unlinkat(store->files, output, 0);
        unlinkat(store->files, errors, 0);
    }
}

static void forget_validation(struct upkeep *upkeep)
{
    input_file_free(&upkeep->input);
    *upkeep = (struct upkeep){0};
}

static void conclude_validation(struct upkeep *upkeep, struct store *store)
{
    struct input_file *input = &upkeep->input;
    input_file_finish(input);
    errno = ENOMEM;
    if (input->has_no_memory)
        store_fail(store, "validate a file");
    else if (input->error_count > 0)
        end_job(store, upkeep->job, "failed", buffer_slice(&input->errors));
    else
        start_job(store, upkeep->job, input);
    forget_validation(upkeep);
}

/* The owner with the fewest open jobs goes first, so that another's backlog holds nobody up. */
static bool validate_some(struct upkeep *upkeep, struct store *store)
{
    sqlite3_stmt *row = sql_rows(
        store,
        "SELECT number, endpoint, input_file, bytes FROM"
        " (SELECT *, count() OVER (PARTITION BY owner) AS company FROM jobs WHERE ended_at IS NULL)"
        " JOIN files ON files.id = input_file WHERE status = 'validating'"
        " ORDER BY number != ?, company, number LIMIT 1",
        WITH(SQL_NUMBER(upkeep->job)));
    int64_t job = sql_next(store, row) ? sqlite3_column_int64(row, 0) : 0;
    if (job != upkeep->job)
        forget_validation(upkeep);
    if (job == 0)
        return false;

    upkeep->job = job;
    upkeep->input.endpoint = endpoint_find(slice_of(sql_column(row, 1)));
    size_t left = (size_t)(sqlite3_column_int64(row, 3) - upkeep->read_bytes);
    int file = store_open_file(store, sql_column(row, 2), O_RDONLY);
    sqlite3_reset(row);

    struct buffer piece = {0};
    if (store_read(store, file, upkeep->read_bytes, MIN(left, VALIDATION_STEP_BYTES), &piece)) {
        input_file_read(&upkeep->input, buffer_slice(&piece));
        upkeep->read_bytes += (int64_t)piece.length;
        if (piece.length == left || upkeep->input.has_given_up)
            conclude_validation(upkeep, store);
    }
    buffer_free(&piece);
    if (file >= 0)
        close(file);
    return true;
}

/* Every line that will now never run gets an error as its result. */
static void close_some_lines(struct store *store, int64_t job, bool is_cancelled)
{
    struct list lines;
    list_init(&lines);
    lines_load(store, &(struct line_query){job, 0, CLOSING_STEP_LINES, SIZE_MAX, true}, &lines);
    LIST_EACH (link, &lines) {
        struct line *line = CONTAINER_OF(link, struct line, link);
        line->error_code = is_cancelled ? "batch_cancelled" : "batch_expired";
        line->error_message = is_cancelled
                                  ? "the batch was cancelled before this request was answered"
                                  : "the completion window ended before this request was answered";
    }
    lines_save(store, &lines);
    lines_destroy(&lines);
}

static bool close_some(struct store *store)
{
    sqlite3_stmt *row = sql_rows(
        store,
        "SELECT number, status = 'cancelling', status = 'finalizing', total - completed - failed"
        " FROM jobs WHERE ended_at IS NULL AND (status IN ('cancelling', 'finalizing')"
        " OR status = 'in_progress' AND completed + failed = total) LIMIT 1",
        NO_VALUES);
    if (!sql_next(store, row))
        return false;

    int64_t job = sqlite3_column_int64(row, 0);
    bool is_cancelled = sqlite3_column_int(row, 1);
    const char *status = sqlite3_column_int(row, 2) ? "expired" : "completed";
    bool has_lines = sqlite3_column_int64(row, 3) > 0;
    sqlite3_reset(row);
    if (has_lines)
        close_some_lines(store, job, is_cancelled);
    else
        end_job(store, job, is_cancelled ? "cancelled" : status, SLICE(""));
    return true;
}

bool upkeep_step(struct upkeep *upkeep, struct store *store)
{
    sql_run(store,
            "UPDATE jobs SET status = 'finalizing' WHERE ended_at IS NULL"
            " AND status = 'in_progress' AND expires_at < ? AND completed + failed < total",
            WITH(SQL_NUMBER(now_s())));
    return close_some(store) || validate_some(upkeep, store);
}

bool upkeep_remove_expired(struct store *store)
{
    char id[STORE_ID_BYTES] = "";
    sqlite3_stmt *row = sql_rows(store,
                                 "SELECT id FROM files WHERE expires_at <= ? AND id NOT IN"
                                 " (SELECT input_file FROM jobs WHERE ended_at IS NULL) LIMIT 1",
                                 WITH(SQL_NUMBER(now_s())));
    if (sql_next(store, row))
        snprintf(id, sizeof id, "%s", sql_column(row, 0));
    sqlite3_reset(row);

    if (id[0])
        store_remove_file(store, id);
    sql_run(store, "DELETE FROM jobs WHERE ended_at < ?", WITH(SQL_NUMBER(now_s() - STORE_KEPT_S)));
    return id[0];
}

void upkeep_fail_damaged_jobs(struct store *store)
{
    sqlite3_stmt *rows =
        sql_rows(store,
                 "SELECT number, files.id, bytes FROM jobs JOIN files"
                 " ON files.id IN (input_file, output_file, error_file) WHERE ended_at IS NULL",
                 NO_VALUES);
    while (sql_next(store, rows)) {
        struct stat status;
        if (fstatat(store->files, sql_column(rows, 1), &status, 0) == 0
                ? status.st_size >= sqlite3_column_int64(rows, 2)
                : errno != ENOENT)
            continue;

        int64_t job = sqlite3_column_int64(rows, 0);
        sqlite3_reset(rows);
        end_job(
            store, job, "failed",
            SLICE("{\"code\":\"file_damaged\",\"line\":null,\"param\":null,\"message\":"
                  "\"a file of this batch was removed from the router's disk, or cut short\"}"));
    }
}
