/* The Batches API. What it calls a batch is a job here. */
#include "batch/call.h"

#include "base/clock.h"
#include "base/json.h"
#include "batch/sql.h"

#define CREATION_BYTES_MAX (128 * KIB)
enum {
    LISTED_JOBS_USUAL = 20,
    LISTED_JOBS_MAX = 100,
    OPEN_JOBS_MAX = 1000, /* For each owner. */
    METADATA_PAIRS_MAX = 16,
};

#define JOB_OBJECT                                                                              \
    "json_object('id', id, 'object', 'batch', 'endpoint', endpoint, 'model', json(model),"      \
    " 'input_file_id', input_file, 'completion_window', completion_window, 'status', status,"   \
    " 'errors', json(iif(errors IS NULL, NULL,"                                                 \
    "   json_object('object', 'list', 'data', json(errors)))),"                                 \
    " 'output_file_id', iif(ended_at, output_file, NULL),"                                      \
    " 'error_file_id', iif(ended_at, error_file, NULL),"                                        \
    " 'created_at', created_at, 'in_progress_at', in_progress_at, 'expires_at', expires_at,"    \
    " 'finalizing_at', iif(status = 'completed', ended_at, NULL),"                              \
    " 'completed_at', iif(status = 'completed', ended_at, NULL),"                               \
    " 'failed_at', iif(status = 'failed', ended_at, NULL),"                                     \
    " 'expired_at', iif(status = 'expired', ended_at, NULL), 'cancelling_at', cancelling_at,"   \
    " 'cancelled_at', iif(status = 'cancelled', ended_at, NULL),"                               \
    " 'request_counts', json_object('total', total, 'completed', completed, 'failed', failed)," \
    " 'usage', json_object('input_tokens', input_tokens, 'output_tokens', output_tokens,"       \
    "   'total_tokens', input_tokens + output_tokens,"                                          \
    "   'input_tokens_details', json_object('cached_tokens', cached_tokens),"                   \
    "   'output_tokens_details', json_object('reasoning_tokens', reasoning_tokens)),"           \
    " 'metadata', json(metadata))"

/* What a client asks for. */
struct creation {
    const char *endpoint;
    struct slice input_file;
    struct slice window;
    int64_t window_s;
    int64_t output_life_s;
    struct buffer metadata;
};

static void describe_job(struct call *call)
{
    if (!sql_append(call->store, &call->reply,
                    "SELECT " JOB_OBJECT " FROM jobs WHERE owner = ? AND id = ?",
                    WITH(SQL_TEXT(call->owner), SQL_TEXT(call->id))))
        call_fail(call, 404, "no batch has the id '%s'", call->id);
}

void batch_get_job(struct proxy *proxy, struct http_exchange *exchange)
{
    call_run(call_begin(proxy, exchange, ""), describe_job, call_answer);
}

static void list_jobs(struct call *call)
{
    call_write_page(call,
                    "SELECT id, " JOB_OBJECT " FROM jobs WHERE owner = ?1 AND ?4 = ''"
                    " AND (id < ?2 OR ?2 = '') ORDER BY id DESC LIMIT ?3",
                    NO_SLICE, LISTED_JOBS_USUAL, LISTED_JOBS_MAX);
}

void batch_list_jobs(struct proxy *proxy, struct http_exchange *exchange)
{
    call_run(call_begin(proxy, exchange, NULL), list_jobs, call_answer);
}

static void cancel_job(struct call *call)
{
    struct store *store = call->store;
    sql_run(store,
            "UPDATE jobs SET status = 'cancelling', cancelling_at = ? WHERE owner = ? AND id = ?"
            " AND status IN ('validating', 'in_progress')",
            WITH(SQL_NUMBER(clock_unix_s()), SQL_TEXT(call->owner), SQL_TEXT(call->id)));
    call->batches->runner.has_news = true;

    describe_job(call);
    if (sql_number(store, "SELECT cancelling_at IS NULL FROM jobs WHERE id = ?",
                   WITH(SQL_TEXT(call->id))))
        call_fail(call, 409, "the batch has ended, so it cannot be cancelled");
}

/* production-stack cancels with a DELETE of the batch itself. */
void batch_cancel_job(struct proxy *proxy, struct http_exchange *exchange)
{
    bool is_delete = slice_is(http_exchange_request(exchange)->method, "DELETE");
    call_run(call_begin(proxy, exchange, is_delete ? "" : "cancel"), cancel_job, call_answer);
}

static bool read_endpoint(struct call *call, struct json value, struct creation *creation)
{
    static const char *const routes[] = {"/v1/chat/completions", "/v1/completions", "/v1/responses",
                                         "/v1/embeddings"};
    for (size_t i = 0; i < COUNT_OF(routes); i++) {
        if (json_string_is(value, routes[i]))
            creation->endpoint = routes[i];
    }
    return creation->endpoint || call_fail(call, 400, "'endpoint' must be %s, %s, %s or %s",
                                           routes[0], routes[1], routes[2], routes[3]);
}

static bool read_window(struct call *call, struct json value, struct creation *creation)
{
    static const struct {
        const char *name;
        uint64_t seconds;
    } units[] = {{"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}};

    struct slice window = creation->window =
        json_is_set(value) ? json_raw_string(value) : SLICE("24h");
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        uint64_t count;
        if (slice_ends_with(window, units[i].name) &&
            slice_to_unsigned(slice_first(window, window.length - 1), &count) &&
            count <= STORE_KEPT_S / units[i].seconds)
            creation->window_s = (int64_t)(count * units[i].seconds);
    }
    return creation->window_s > 0 ||
           call_fail(call, 400, "'completion_window' must be a time such as 24h, from 1s to 30d");
}

static bool read_metadata(struct call *call, struct json value, struct buffer *out)
{
    if (!json_is_set(value))
        return true;

    bool is_valid = json_type(value) == JSON_OBJECT;
    struct buffer storage = {0};
    struct json name;
    struct json text;
    size_t count = 0;
    buffer_append_byte(out, '{');
    for (struct json_cursor at = json_members(value); json_next_member(&at, &name, &text);) {
        is_valid &= json_type(text) == JSON_STRING && count < METADATA_PAIRS_MAX;
        buffer_append_text(out, count++ > 0 ? "," : "");
        json_write_string(out, json_string(name, &storage));
        buffer_append_byte(out, ':');
        json_write_string(out, json_string(text, &storage));
        out->failed |= storage.failed;
    }
    buffer_append_byte(out, '}');
    buffer_free(&storage);

    if (out->failed)
        return call_fail(call, 503, "the router is out of memory");
    return is_valid || call_fail(call, 400, "'metadata' must be an object of at most %d strings",
                                 METADATA_PAIRS_MAX);
}

static bool read_creation(struct call *call, struct creation *creation)
{
    struct json root;
    struct problem problem;
    enum json_status status = json_parse(buffer_slice(&call->body), &root, &problem);
    if (status != JSON_OK)
        return call_fail(call, status == JSON_INVALID ? 400 : 503,
                         "the request body is not valid JSON: %s", problem.message);

    creation->input_file = json_raw_string(json_get(root, "input_file_id"));
    if (creation->input_file.length == 0)
        return call_fail(call, 400, "'input_file_id' must be the id of an uploaded file");
    struct json expiry = json_get(root, "output_expires_after");
    return read_endpoint(call, json_get(root, "endpoint"), creation) &&
           read_window(call, json_get(root, "completion_window"), creation) &&
           read_metadata(call, json_get(root, "metadata"), &creation->metadata) &&
           call_read_expiry(call, json_raw_string(json_get(expiry, "anchor")),
                            json_text(json_get(expiry, "seconds")), &creation->output_life_s);
}

static bool check_creation(struct call *call, const struct creation *creation)
{
    if (!sql_number(call->store,
                    "SELECT 1 FROM files WHERE owner = ? AND id = ? AND purpose = 'batch'",
                    WITH(SQL_TEXT(call->owner), {creation->input_file})))
        return call_fail(call, 404, "no uploaded file has the id '%.*s'",
                         SLICE_PRINT(slice_first(creation->input_file, STORE_ID_BYTES)));
    if (sql_number(call->store, "SELECT count() FROM jobs WHERE ended_at IS NULL AND +owner = ?",
                   WITH(SQL_TEXT(call->owner))) >= OPEN_JOBS_MAX)
        return call_fail(call, 429, "%d of your batches have not ended yet", OPEN_JOBS_MAX);
    return call_check_room(call, 0);
}

static void create_job(struct call *call)
{
    struct creation creation = {0};
    if (call->status == 0 && read_creation(call, &creation) && check_creation(call, &creation)) {
        store_make_id(call->id, "batch_");
        sql_run(call->store,
                "INSERT INTO jobs (id, owner, credential, endpoint, completion_window, metadata,"
                " output_life_s, input_file, status, created_at, expires_at, key_digest) VALUES"
                " (?1, ?2, ?3, ?4, ?5, nullif(?6, ''), ?7, ?8, 'validating', ?9, ?9 + ?10, ?11)",
                WITH(SQL_TEXT(call->id), SQL_TEXT(call->owner), SQL_BUFFER(&call->credential),
                     SQL_TEXT(creation.endpoint), {creation.window}, SQL_BUFFER(&creation.metadata),
                     SQL_NUMBER(creation.output_life_s), {creation.input_file},
                     SQL_NUMBER(clock_unix_s()), SQL_NUMBER(creation.window_s),
                     SQL_TEXT(call->key_digest.text)));
        call->batches->runner.has_news = true;
        describe_job(call);
    }
    buffer_free(&creation.metadata);
}

void batch_create_job(struct proxy *proxy, struct http_exchange *exchange)
{
    struct call *call = call_begin(proxy, exchange, NULL);
    if (!call)
        return;

    struct slice body = buffer_slice(&http_exchange_request(exchange)->body);
    if (body.length > CREATION_BYTES_MAX)
        call_fail(call, 413, "the request body is over %zu KiB", CREATION_BYTES_MAX / KIB);
    else
        buffer_append(&call->body, body);
    if (call->body.failed)
        call_fail(call, 503, "the router is out of memory");
    call_run(call, create_job, call_answer);
}
