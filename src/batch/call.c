#include "batch/call.h"

#include "base/json.h"
#include "base/log.h"
#include "batch/sql.h"
#include "proxy/clients.h"
#include "proxy/respond.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

enum {
    FILE_LIFE_MIN_S = 3600
};

bool call_fail(struct call *call, int status, const char *format, ...)
{
    if (call->status != 0)
        return false;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(call->problem.message, sizeof call->problem.message, format, arguments);
    va_end(arguments);
    call->status = status;
    return false;
}

static void release(struct call *call)
{
    if (call->release)
        call->release(call);
    if (call->file >= 0)
        close(call->file);
    call->release = NULL;
    call->file = -1;
}

void call_end(struct call *call)
{
    call->exchange = NULL;
    call->work = release;
    if ((call->release || call->file >= 0) && disk_submit(&call->batches->disk, &call->task))
        return;

    release(call);
    free(call->owner);
    buffer_free(&call->credential);
    free(call->target);
    buffer_free(&call->body);
    buffer_free(&call->reply);
    free(call);
}

void call_answer(struct call *call)
{
    if (call->status != 0)
        respond_error(call->proxy, call->exchange, call->status, call->problem.message);
    else
        respond(call->proxy, call->exchange, 200, "application/json", &call->reply);
    call_end(call);
}

static void work(struct disk_task *task)
{
    struct call *call = CONTAINER_OF(task, struct call, task);
    call->work(call);
    if (store_settle(call->store))
        return;

    /* A query that failed has no rows, so the work may have drawn a wrong conclusion. */
    log_warning("--file-storage-path: %s", call->store->problem.message);
    call->status = 0;
    call_fail(call, call->store->is_disk_full ? 507 : 500, "the router's storage has failed: %s",
              call->store->problem.message);
}

static void come_back(struct task *task)
{
    struct call *call = CONTAINER_OF(task, struct call, task.task);
    call->is_on_disk = false;
    if (!call->exchange)
        call_end(call);
    else
        call->then(call);
}

void call_run(struct call *call, call_step *step, call_step *then)
{
    if (!call)
        return;
    call->work = step;
    call->then = then;
    call->resume = NULL;
    call->is_on_disk = true;
    if (!disk_submit(&call->batches->disk, &call->task)) {
        call_fail(call, 503, "the router is shutting down");
        come_back(&call->task.task);
    }
}

static void on_closed(void *owner)
{
    struct call *call = owner;
    call->exchange = NULL;
    if (!call->is_on_disk)
        call_end(call);
}

static void on_ready(void *owner)
{
    struct call *call = owner;
    if (call->resume)
        call->resume(call);
}

/* The path is /v1/KIND/ID, and then the ending. */
static bool read_id(struct call *call, struct slice path, const char *ending)
{
    for (size_t i = 0; i < 3; i++)
        slice_cut(&path, '/');
    struct slice id = slice_cut(&path, '/');
    snprintf(call->id, sizeof call->id, "%.*s", SLICE_PRINT(slice_first(id, STORE_ID_BYTES - 1)));
    return slice_is(path, ending) || call_fail(call, 404, "the API has no such path and method");
}

/* Where the router knows no names for its clients, each key is an owner. */
static bool identify(struct call *call, const struct http_request *request,
                     const struct tenant *tenant)
{
    struct slice key = key_shown_in(request->head.headers);
    struct key_digest digest;
    if (key.length > 0 && !key_digest_make(key, &digest))
        return false;
    if (request->credential_is_ours)
        call->key_digest = key_digest_write(&digest);
    client_write_own_credential(call->proxy->router->options, request, &call->credential);

    char name[sizeof TENANT_OWNER + TENANT_NAME_BYTES_MAX + sizeof call->key_digest] = "";
    if (tenant)
        snprintf(name, sizeof name, TENANT_OWNER "%s", tenant->name);
    else if (!request->credential_is_ours && key.length > 0)
        snprintf(name, sizeof name, "key:%s", key_digest_write(&digest).text);
    call->owner = strdup(name);
    return call->owner && !call->credential.failed;
}

struct call *call_begin(struct proxy *proxy, struct http_exchange *exchange, const char *ending)
{
    static const struct http_exchange_events events = {
        .closed = on_closed, .drained = on_ready, .received = on_ready};

    struct tenant *tenant;
    if (!client_find_tenant(proxy, exchange, &tenant))
        return NULL;
    struct call *call = malloc(sizeof *call);
    if (!call) {
        tenant_release(tenant);
        respond_error(proxy, exchange, 503, "the router is out of memory");
        return NULL;
    }

    const struct http_request *request = http_exchange_request(exchange);
    struct router *router = proxy->router;
    *call = (struct call){
        .task = {{.run = come_back}, work, proxy->loop},
        .batches = router->batches,
        .store = &router->batches->store,
        .proxy = proxy,
        .exchange = exchange,
        .target = slice_duplicate(request->target),
        .file = -1,
    };
    if (!identify(call, request, tenant) || !call->target)
        call_fail(call, 503, "the router is out of memory");
    tenant_release(tenant);
    if (!client_may_use_engines(router, exchange))
        call_fail(call, 401, "the API key is missing or not valid");
    if (ending)
        read_id(call, request->path, ending);
    if (call->status != 0) {
        call_answer(call);
        return NULL;
    }
    http_exchange_watch(exchange, &events, call);
    return call;
}

bool call_check_room(struct call *call, size_t bytes)
{
    return store_has_room(call->store, bytes) ||
           call_fail(call, 507,
                     "the router's storage is full; delete files or raise --file-storage-size");
}

bool call_read_expiry(struct call *call, struct slice anchor, struct slice seconds, int64_t *life_s)
{
    uint64_t given = STORE_KEPT_S;
    if ((anchor.length > 0 && !slice_is(anchor, "created_at")) ||
        (seconds.length > 0 && !slice_to_unsigned(seconds, &given)) || given < FILE_LIFE_MIN_S ||
        given > STORE_KEPT_S)
        return call_fail(call, 400,
                         "an expiry must have the anchor created_at, and from %d to %d seconds",
                         FILE_LIFE_MIN_S, STORE_KEPT_S);
    *life_s = (int64_t)given;
    return true;
}

void call_write_page(struct call *call, const char *query, struct slice filter,
                     uint64_t usual_limit, uint64_t limit_max)
{
    char storage[PATH_BYTES_MAX];
    uint64_t limit = usual_limit;
    struct slice given = query_find(slice_of(call->target), "limit", storage);
    if (given.length > 0 && (!slice_to_unsigned(given, &limit) || limit < 1 || limit > limit_max)) {
        call_fail(call, 400, "'limit' must be from 1 to %" PRIu64, limit_max);
        return;
    }

    struct slice after = query_find(slice_of(call->target), "after", storage);
    sqlite3_stmt *rows = sql_rows(call->store, query,
                                  WITH(SQL_TEXT(call->owner), {after.data ? after : SLICE("")},
                                       SQL_NUMBER(limit + 1), {filter.data ? filter : SLICE("")}));

    struct buffer *out = &call->reply;
    char first[STORE_ID_BYTES];
    char last[STORE_ID_BYTES];
    uint64_t count = 0;
    buffer_append_text(out, "{\"object\":\"list\",\"data\":[");
    while (sql_next(call->store, rows) && count++ < limit) {
        snprintf(last, sizeof last, "%s", sql_column(rows, 0));
        if (count == 1)
            memcpy(first, last, sizeof first);
        buffer_printf(out, "%s%s", count > 1 ? "," : "", sql_column(rows, 1));
    }
    buffer_append_byte(out, ']');
    json_add_text(out, "first_id", slice_of(count > 0 ? first : NULL));
    json_add_text(out, "last_id", slice_of(count > 0 ? last : NULL));
    buffer_printf(out, ",\"has_more\":%s}", count > limit ? "true" : "false");
}
