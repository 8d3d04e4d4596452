#include "admin/engine_query.h"

#include "proxy/clients.h"
#include "proxy/observe/observe.h"

#include <stdlib.h>

/* The body is copied for each engine, outside the budget for bodies. */
#define BODY_BYTES_MAX (64 * KIB)

static void release(struct engine_query *query)
{
    if (query->plan.release)
        query->plan.release(query);
    query->plan.release = NULL;
}

static void destroy(struct engine_query *query)
{
    release(query);
    fanout_destroy(query->fanout);
    buffer_free(&query->path);
    buffer_free(&query->kept.body);
    free(query);
}

void engine_query_respond(struct engine_query *query, int status, const char *content_type,
                          struct buffer *body)
{
    observe_own_route(query->proxy, query->exchange, query->id.text, status);
    respond_as(&query->id, http_client(query->exchange), status, content_type, body);
}

static void refuse(struct engine_query *query, int status, const char *message)
{
    observe_own_route(query->proxy, query->exchange, query->id.text, status);
    respond_error_as(&query->id, http_client(query->exchange), status, message);
}

static void on_closed(void *owner)
{
    struct engine_query *query = owner;
    observe_own_route(query->proxy, query->exchange, query->id.text, 0);
    destroy(query);
}

static void on_expire(void *owner)
{
    struct engine_query *query = owner;
    release(query);
    refuse(query, 503, "the router is shutting down");
    destroy(query);
}

static void keep(struct engine_query *query, struct engine *engine,
                 const struct http_fetched *answer)
{
    if (query->failures == 0) {
        query->kept.engine = engine;
        query->kept.answer = *answer;
        query->kept.answer.body = NO_SLICE;
        buffer_clear(&query->kept.body);
        buffer_append(&query->kept.body, answer->body);
    }
    query->answers++;
    query->failures += !answer_is_success(answer);
}

static bool on_heard(void *owner, struct engine *engine, const char *path,
                     const struct http_fetched *answer)
{
    struct engine_query *query = owner;
    if (!query->plan.heard || query->plan.heard(query, engine, path, answer))
        keep(query, engine, answer);
    return true;
}

static void on_finished(void *owner)
{
    struct engine_query *query = owner;
    release(query);
    query->plan.finished(query);
    destroy(query);
}

static struct fanout *create_fanout(struct engine_query *query)
{
    const struct http_request *request = http_exchange_request(query->exchange);
    struct buffer headers = {0};
    client_write_credential(query->proxy->router->options,
                            query->plan.is_for_admins ? &(struct http_request){0} : request,
                            &headers);
    http_write_header(&headers, "x-request-id", slice_of(query->id.text));

    struct fanout_plan plan = {
        .headers = buffer_slice(&headers),
        .body = buffer_slice(&request->body),
        .timeout_s = query->plan.timeout_s,
        .heard = on_heard,
        .finished = on_finished,
        .owner = query,
    };
    struct fanout *fanout = headers.failed ? NULL : fanout_create(&query->proxy->pool, &plan);
    buffer_free(&headers);
    return fanout;
}

struct engine_query *engine_query_start(struct proxy *proxy, struct http_exchange *exchange,
                                        const struct engine_query_plan *plan)
{
    static const struct http_exchange_events events = {.closed = on_closed, .expire = on_expire};
    const struct http_request *request = http_exchange_request(exchange);
    if (request->body.length > BODY_BYTES_MAX) {
        respond_error(proxy, exchange, 413, "this route takes a body of at most 64 KiB");
        return NULL;
    }

    struct engine_query *query = malloc(sizeof *query);
    if (query) {
        *query = (struct engine_query){*plan, proxy, exchange};
        request_id_assign(&query->id, request, proxy->router->options, &proxy->random);
        query->fanout = create_fanout(query);
    }
    if (!query || !query->fanout) {
        free(query);
        respond_error(proxy, exchange, 503, "the router is out of memory");
        return NULL;
    }
    http_exchange_watch(exchange, &events, query);
    return query;
}

void engine_query_ask(struct engine_query *query, struct engine *engine, const char *method,
                      const char *path)
{
    if (!query->path.failed && fanout_ask(query->fanout, engine, method, path))
        return;
    keep(query, NULL, &(struct http_fetched){.failure = CALL_FAILURE_LOCAL});
}

void engine_query_relay(struct engine_query *query)
{
    const struct http_fetched *answer = &query->kept.answer;
    if (answer->status != 0) {
        engine_query_respond(query, answer->status,
                             answer->is_json ? "application/json" : "text/plain; charset=utf-8",
                             &query->kept.body);
        return;
    }
    if (answer->failure == CALL_FAILURE_NONE || answer->failure == CALL_FAILURE_LOCAL) {
        refuse(query, 503,
               query->answers == 0 ? "no engine is healthy"
                                   : "the router is out of memory or descriptors");
        return;
    }

    struct problem problem;
    problem_set(&problem, "the engine did not answer: %s", answer->cause);
    refuse(query, answer->failure == CALL_FAILURE_TIMEOUT ? 504 : 502, problem.message);
}
