/* The beginning and the end of a request. */
#include "proxy/request.h"

#include "base/clock.h"
#include "metrics/metrics.h"
#include "proxy/respond.h"

#include <stdlib.h>

static const struct {
    const char *label;
    int status;
} outcomes[] = {
#define AS_ROW(identifier, label, status) {label, status},
    OUTCOMES(AS_ROW)};

void proxy_init(struct proxy *proxy, struct router *router, struct loop *loop)
{
    *proxy = (struct proxy){
        .router = router,
        .loop = loop,
        .placer = {.placement = router->placement, .random = {random_seed()}},
        .tokenizer = {&proxy->pool, router->token_memory, router->options},
        .random = {random_seed()},
    };
    list_init(&proxy->tokenizer.errands);
    http_pool_init(&proxy->pool, loop, router->options->pool_idle_timeout_s);
}

void proxy_stop(struct proxy *proxy)
{
    tokenizer_stop(&proxy->tokenizer);
    http_pool_empty(&proxy->pool);
    placer_free(&proxy->placer);
}

static void on_client_closed(void *owner)
{
    struct request *request = owner;
    request->exchange = NULL;
    if (!request->on_helper)
        request_finish(request, OUTCOME_CLIENT_LEFT);
}

bool request_back_from_helper(struct request *request)
{
    request->on_helper = false;
    if (request->exchange)
        return true;
    request_finish(request, OUTCOME_CLIENT_LEFT);
    return false;
}

static void on_client_drained(void *owner)
{
    struct request *request = owner;
    if (request->relay.status != 0)
        http_call_pause(request->leg.call, false);
}

void proxy_serve(struct proxy *proxy, struct http_exchange *exchange,
                 const struct endpoint *endpoint)
{
    static const struct http_exchange_events events = {on_client_closed, on_client_drained};

    struct request *request = malloc(sizeof *request);
    if (!request) {
        respond_error(proxy, exchange, 503, "the router is out of memory");
        return;
    }
    *request = (struct request){
        .proxy = proxy,
        .exchange = exchange,
        .endpoint = endpoint,
        .arrived_s = clock_now_s(),
        .incoming = http_exchange_take_request(exchange),
        .leg.request = request,
    };
    request_id_assign(&request->id, &request->incoming, proxy->router->options->dialect,
                      &proxy->random);

    metrics_record(METRIC_REQUESTS_IN_FLIGHT, NO_LABELS, 1);
    http_exchange_watch(exchange, &events, request);
    request_key(request);
}

void request_free_input(struct request *request)
{
    lookup_free(request->lookup);
    request->lookup = NULL;
    splice_free(&request->leg.body);
    inspection_free(&request->inspection);
    http_request_free(&request->incoming);
}

void request_finish(struct request *request, enum outcome outcome)
{
    leg_end_attempt(&request->leg, outcome == OUTCOME_SUCCESS);

    const char *route = request->endpoint->route;
    if (outcome == OUTCOME_SUCCESS)
        metrics_count(METRIC_REQUESTS, LABELS(route));
    else
        metrics_count(METRIC_REQUEST_ERRORS, LABELS(route, outcomes[outcome].label));
    metrics_record(METRIC_REQUESTS_IN_FLIGHT, NO_LABELS, -1);

    request_free_input(request);
    buffer_free(&request->leg.failed);
    event_framer_free(&request->relay.framer);
    usage_reader_free(&request->relay.usage);
    free(request);
}

void request_fail(struct request *request, enum outcome outcome, const char *format, ...)
{
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    if (request->relay.status == 0)
        respond_error_as(&request->id, request->exchange, outcomes[outcome].status, message);
    else
        relay_break(request, outcomes[outcome].status, message);
    request_finish(request, outcome);
}
