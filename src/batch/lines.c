#include "batch/lines.h"

#include "base/clock.h"
#include "base/json.h"
#include "batch/sql.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

/* A job's output file or its error file, while results are added to it. */
struct sink {
    char id[STORE_ID_BYTES];
    int file;
    int64_t length;
    int64_t count;
};

struct tokens {
    uint64_t input;
    uint64_t cached;
    uint64_t output;
    uint64_t reasoning;
};

static struct line *load_line(struct store *store, int file, sqlite3_stmt *row, bool with_body)
{
    struct line *line = calloc(1, sizeof *line);
    if (!line) {
        store_fail(store, "read a line");
        return NULL;
    }
    list_init(&line->link);
    line->position = sqlite3_column_int64(row, 0);
    line->failures = sqlite3_column_int64(row, 1);
    if (store_read(store, file, sqlite3_column_int64(row, 2), (size_t)sqlite3_column_int64(row, 3),
                   &line->custom_id) &&
        (!with_body || store_read(store, file, sqlite3_column_int64(row, 4),
                                  (size_t)sqlite3_column_int64(row, 5), &line->body)))
        return line;
    line_destroy(line);
    return NULL;
}

bool lines_load(struct store *store, const struct line_query *query, struct list *lines)
{
    sqlite3_stmt *rows = sql_rows(
        store,
        "SELECT position, failures, id_offset, id_length, body_offset, body_length, due_at,"
        " input_file FROM jobs JOIN lines ON job = number WHERE number = ? AND position > ?"
        " ORDER BY position",
        WITH(SQL_NUMBER(query->job), SQL_NUMBER(query->after_position)));

    int file = -1;
    size_t count = 0;
    size_t bytes = 0;
    while (count < query->count_max && bytes < query->bytes_max && sql_next(store, rows) &&
           (query->is_for_closing || sqlite3_column_double(rows, 6) <= clock_unix_s())) {
        if (file < 0)
            file = store_open_file(store, sql_column(rows, 7), O_RDONLY);
        struct line *line = load_line(store, file, rows, !query->is_for_closing);
        if (!line)
            break;
        line->job = query->job;
        list_append(lines, &line->link);
        bytes += line->body.length;
        count++;
    }

    sqlite3_reset(rows);
    if (file >= 0)
        close(file);
    return count == query->count_max || bytes >= query->bytes_max;
}

static uint64_t read_count(struct json object, const char *name)
{
    uint64_t count;
    return json_to_unsigned(json_get(object, name), &count) ? MIN(count, UINT32_MAX) : 0;
}

static void add_usage(struct tokens *tokens, struct json usage)
{
    static const char *const spellings[][4] = {
        {"prompt_tokens", "prompt_tokens_details", "completion_tokens",
         "completion_tokens_details"},
        {"input_tokens", "input_tokens_details", "output_tokens", "output_tokens_details"},
    };
    const char *const *names = spellings[!json_is_set(json_get(usage, "prompt_tokens"))];
    tokens->input += read_count(usage, names[0]);
    tokens->cached += read_count(json_get(usage, names[1]), "cached_tokens");
    tokens->output += read_count(usage, names[2]);
    tokens->reasoning += read_count(json_get(usage, names[3]), "reasoning_tokens");
}

/* A reply that is no JSON object becomes a string, so that the result is still one line of JSON. */
static void write_body(struct buffer *out, struct slice reply, struct tokens *tokens)
{
    struct json root;
    out->failed |= json_parse(reply, &root, NULL) == JSON_NO_MEMORY;
    if (json_type(root) != JSON_OBJECT) {
        json_write_string(out, reply);
        return;
    }

    add_usage(tokens, json_get(root, "usage"));
    size_t start = out->length;
    buffer_append(out, json_text(root));
    for (size_t i = start; i < out->length; i++) {
        if (out->data[i] == '\n' || out->data[i] == '\r')
            out->data[i] = ' ';
    }
}

static void write_result(struct buffer *out, const struct line *line, struct tokens *tokens)
{
    char id[STORE_ID_BYTES];
    store_make_id(id, "batch_req_");
    buffer_printf(out, "{\"id\":\"%s\"", id);

    struct buffer storage = {0};
    struct slice raw_id = {line->custom_id.data + 1, line->custom_id.length - 2};
    json_add_text(out, "custom_id", json_unescape(raw_id, &storage));
    out->failed |= storage.failed;
    buffer_free(&storage);

    if (line->error_code) {
        buffer_append_text(out, ",\"response\":null,\"error\":{");
        json_add_text(out, "code", slice_of(line->error_code));
        json_add_text(out, "message", slice_of(line->error_message));
        buffer_append_text(out, "}}\n");
        return;
    }
    buffer_printf(out, ",\"response\":{\"status_code\":%d", line->status);
    json_add_text(out, "request_id", slice_of(line->request_id.text));
    buffer_append_text(out, ",\"body\":");
    write_body(out, buffer_slice(&line->reply), tokens);
    buffer_append_text(out, "},\"error\":null}\n");
    json_done();
}

static void open_sink(struct store *store, struct sink *sink, int64_t job, bool is_for_errors)
{
    sqlite3_stmt *row = sql_rows(store,
                                 "SELECT files.id, bytes FROM jobs JOIN files"
                                 " ON files.id = iif(?, error_file, output_file) WHERE number = ?",
                                 WITH(SQL_NUMBER(is_for_errors), SQL_NUMBER(job)));
    if (sql_next(store, row)) {
        snprintf(sink->id, sizeof sink->id, "%s", sql_column(row, 0));
        sink->length = sqlite3_column_int64(row, 1);
    }
    sink->file = store_open_file(store, sink->id, O_WRONLY);
}

static void close_sink(struct store *store, const struct sink *sink)
{
    if (sink->file < 0)
        return;
    store_sync(store, sink->file);
    close(sink->file);
    sql_run(store, "UPDATE files SET bytes = ? WHERE id = ?",
            WITH(SQL_NUMBER(sink->length), SQL_TEXT(sink->id)));
}

static void save_result(struct store *store, const struct line *line, struct sink sinks[2],
                        struct tokens *tokens)
{
    if (sql_run(store, "DELETE FROM lines WHERE job = ? AND position = ?",
                WITH(SQL_NUMBER(line->job), SQL_NUMBER(line->position))) == 0)
        return;

    bool is_error = line->error_code || line->status / 100 != 2;
    struct sink *sink = &sinks[is_error];
    if (sink->file < 0)
        open_sink(store, sink, line->job, is_error);

    struct buffer text = {0};
    write_result(&text, line, tokens);
    errno = ENOMEM;
    if (text.failed)
        store_fail(store, "write a result");
    store_write(store, sink->file, sink->length, buffer_slice(&text));
    sink->length += (int64_t)text.length;
    sink->count++;
    buffer_free(&text);
}

static void postpone(struct store *store, const struct line *line)
{
    sql_run(store, "UPDATE jobs SET last_position = last_position + 1 WHERE number = ?",
            WITH(SQL_NUMBER(line->job)));
    sql_run(store,
            "UPDATE lines SET position = (SELECT last_position FROM jobs WHERE number = ?1),"
            " failures = ?3, due_at = ?4 / 1000.0 WHERE job = ?1 AND position = ?2",
            WITH(SQL_NUMBER(line->job), SQL_NUMBER(line->position), SQL_NUMBER(line->failures),
                 SQL_NUMBER((clock_unix_s() + line->delay_s) * 1000)));
}

static void save_job(struct store *store, int64_t job, const struct list *lines)
{
    struct sink sinks[2] = {{.file = -1}, {.file = -1}};
    struct tokens tokens = {0};
    LIST_EACH (link, lines) {
        const struct line *line = CONTAINER_OF(link, struct line, link);
        if (line->job == job && line->is_postponed)
            postpone(store, line);
        else if (line->job == job)
            save_result(store, line, sinks, &tokens);
    }

    close_sink(store, &sinks[0]);
    close_sink(store, &sinks[1]);
    sql_run(store,
            "UPDATE jobs SET completed = completed + ?, failed = failed + ?,"
            " input_tokens = input_tokens + ?, cached_tokens = cached_tokens + ?,"
            " output_tokens = output_tokens + ?, reasoning_tokens = reasoning_tokens + ?"
            " WHERE number = ?",
            WITH(SQL_NUMBER(sinks[0].count), SQL_NUMBER(sinks[1].count), SQL_NUMBER(tokens.input),
                 SQL_NUMBER(tokens.cached), SQL_NUMBER(tokens.output), SQL_NUMBER(tokens.reasoning),
                 SQL_NUMBER(job)));
}

/* The least job number among the lines that is above `job`, or zero. */
static int64_t next_job(const struct list *lines, int64_t job)
{
    int64_t next = 0;
    LIST_EACH (link, lines) {
        int64_t number = CONTAINER_OF(link, struct line, link)->job;
        if (number > job && (next == 0 || number < next))
            next = number;
    }
    return next;
}

void lines_save(struct store *store, const struct list *lines)
{
    if (list_is_empty(lines))
        return;
    sql_begin(store);
    for (int64_t job = next_job(lines, 0); job != 0; job = next_job(lines, job))
        save_job(store, job, lines);
    sql_commit(store);
}
