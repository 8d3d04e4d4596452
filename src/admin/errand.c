#include "admin/errand.h"

#include "proxy/access/clients.h"
#include "proxy/observe/observe.h"

#include <stdlib.h>

/* The body is copied for each engine, outside the budget for bodies. */
#define BODY_BYTES_MAX (64 * KIB)

static void release(struct errand *errand)
{
    if (errand->plan.release)
        errand->plan.release(errand);
    errand->plan.release = NULL;
}

static void destroy(struct errand *errand)
{
    release(errand);
    canvass_destroy(errand->canvass);
    buffer_free(&errand->path);
    buffer_free(&errand->kept.body);
    free(errand);
}

void errand_respond(struct errand *errand, int status, const char *content_type,
                    struct buffer *body)
{
    observe_own_route(errand->proxy, errand->exchange, errand->id.text, status);
    respond_as(&errand->id, errand->exchange, status, content_type, body);
}

static void refuse(struct errand *errand, int status, const char *message)
{
    observe_own_route(errand->proxy, errand->exchange, errand->id.text, status);
    respond_error_as(&errand->id, errand->exchange, status, message);
}

static void on_closed(void *owner)
{
    struct errand *errand = owner;
    observe_own_route(errand->proxy, errand->exchange, errand->id.text, 0);
    destroy(errand);
}

static void on_expire(void *owner)
{
    struct errand *errand = owner;
    release(errand);
    refuse(errand, 503, "the router is shutting down");
    destroy(errand);
}

static void keep(struct errand *errand, struct engine *engine, const struct http_fetched *answer)
{
    if (errand->failures == 0) {
        errand->kept.engine = engine;
        errand->kept.answer = *answer;
        errand->kept.answer.body = NO_SLICE;
        buffer_clear(&errand->kept.body);
        buffer_append(&errand->kept.body, answer->body);
    }
    errand->answers++;
    errand->failures += !answer_is_success(answer);
}

static bool on_heard(void *owner, struct engine *engine, const char *path,
                     const struct http_fetched *answer)
{
    struct errand *errand = owner;
    if (!errand->plan.heard || errand->plan.heard(errand, engine, path, answer))
        keep(errand, engine, answer);
    return true;
}

static void on_finished(void *owner)
{
    struct errand *errand = owner;
    release(errand);
    errand->plan.finished(errand);
    destroy(errand);
}

static struct canvass *create_canvass(struct errand *errand)
{
    const struct http_request *request = http_exchange_request(errand->exchange);
    struct buffer headers = {0};
    client_write_credential(errand->proxy->router->options,
                            errand->plan.is_for_admins ? &(struct http_request){0} : request,
                            &headers);
    http_write_header(&headers, "x-request-id", slice_of(errand->id.text));

    struct canvass_plan plan = {
        .headers = buffer_slice(&headers),
        .body = buffer_slice(&request->body),
        .timeout_s = errand->plan.timeout_s,
        .heard = on_heard,
        .finished = on_finished,
        .owner = errand,
    };
    struct canvass *canvass = headers.failed ? NULL : canvass_create(&errand->proxy->pool, &plan);
    buffer_free(&headers);
    return canvass;
}

struct errand *errand_start(struct proxy *proxy, struct http_exchange *exchange,
                            const struct errand_plan *plan)
{
    static const struct http_exchange_events events = {.closed = on_closed, .expire = on_expire};
    const struct http_request *request = http_exchange_request(exchange);
    if (request->body.length > BODY_BYTES_MAX) {
        respond_error(proxy, exchange, 413, "this route takes a body of at most 64 KiB");
        return NULL;
    }

    struct errand *errand = malloc(sizeof *errand);
    if (errand) {
        *errand = (struct errand){*plan, proxy, exchange};
        request_id_assign(&errand->id, request, proxy->router->options, &proxy->random);
        errand->canvass = create_canvass(errand);
    }
    if (!errand || !errand->canvass) {
        free(errand);
        respond_error(proxy, exchange, 503, "the router is out of memory");
        return NULL;
    }
    http_exchange_watch(exchange, &events, errand);
    return errand;
}

void errand_ask(struct errand *errand, struct engine *engine, const char *method, const char *path)
{
    if (!errand->path.failed && canvass_ask(errand->canvass, engine, method, path))
        return;
    keep(errand, NULL, &(struct http_fetched){.failure = HTTP_FAILURE_LOCAL});
}

void errand_relay(struct errand *errand)
{
    const struct http_fetched *answer = &errand->kept.answer;
    if (answer->status != 0) {
        errand_respond(errand, answer->status,
                       answer->is_json ? "application/json" : "text/plain; charset=utf-8",
                       &errand->kept.body);
        return;
    }
    if (answer->failure == HTTP_FAILURE_NONE || answer->failure == HTTP_FAILURE_LOCAL) {
        refuse(errand, 503,
               errand->answers == 0 ? "no engine is healthy"
                                    : "the router is out of memory or descriptors");
        return;
    }

    struct problem problem;
    problem_set(&problem, "the engine did not answer: %s", answer->cause);
    refuse(errand, answer->failure == HTTP_FAILURE_TIMEOUT ? 504 : 502, problem.message);
}
