/* The beginning and the end of a request. */
#include "proxy/request.h"

#include "base/clock.h"
#include "proxy/respond.h"

#include <stdlib.h>

static void abandon(struct request *request)
{
    request_settle(request, relay_client_left(request));
    request_destroy(request);
}

static void on_client_closed(void *owner)
{
    struct request *request = owner;
    request->exchange = NULL;
    if (!request->on_helper)
        abandon(request);
}

bool request_back_from_helper(struct request *request)
{
    request->on_helper = false;
    if (request->exchange)
        return true;
    abandon(request);
    return false;
}

static void on_client_drained(void *owner)
{
    struct request *request = owner;
    request->relay.is_backed_up = false;
    if (request->relay.status != 0)
        http_call_pause(request->leg.call, false);
}

static void on_shutdown(void *owner)
{
    /* A helper cannot be interrupted, and the server will ask again. */
    struct request *request = owner;
    if (!request->on_helper)
        request_fail(request, OUTCOME_OVERLOADED,
                     "the router is shutting down (--shutdown-timeout)");
}

static void begin(struct proxy *proxy, struct http_exchange *exchange,
                  const struct endpoint *endpoint, bool is_dry_run)
{
    static const struct http_exchange_events events = {on_client_closed, on_client_drained,
                                                       on_shutdown};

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
        .is_dry_run = is_dry_run,
        .leg.request = request,
    };
    list_append(&proxy->requests, &request->link);
    list_init(&request->relay.silent);
    request->hold.arrived_s = request->arrived_s;
    request_id_assign(&request->id, &request->incoming, proxy->router->options, &proxy->random);
    observe_arrival(request);
    http_exchange_watch(exchange, &events, request);
    request_key(request);
}

void proxy_serve(struct proxy *proxy, struct http_exchange *exchange,
                 const struct endpoint *endpoint)
{
    begin(proxy, exchange, endpoint, false);
}

void proxy_dry_run(struct proxy *proxy, struct http_exchange *exchange,
                   const struct endpoint *endpoint)
{
    begin(proxy, exchange, endpoint, true);
}

void requests_leave_unresponsive(struct proxy *proxy)
{
    LIST_EACH (link, &proxy->requests) {
        struct request *request = CONTAINER_OF(link, struct request, link);
        if (!leg_leave_unresponsive(split_open_prefill(request)))
            leg_leave_unresponsive(&request->leg);
    }
}

void request_free_input(struct request *request)
{
    heartbeat_stop(request);
    vetting_free(request);
    split_free(request);
    pin_free(&request->pin);
    lookup_free(request->lookup);
    request->lookup = NULL;
    alarm_destroy(request->setback.backoff);
    held_reply_destroy(request->setback.refusal);
    request->setback = (struct setback){0};

    splice_free(&request->leg.body);
    inspection_free(&request->inspection);
    http_request_free(&request->incoming, request->proxy->loop);
}

void request_settle(struct request *request, enum outcome outcome)
{
    request_leave_queue(request);
    leg_end_attempt(&request->leg, VERDICT_NONE);
    split_free(request);
    observe_end(request, ending_of(outcome));
    request_free_input(request);
    request_release_admission(request);
}

void request_destroy(struct request *request)
{
    buffer_free(&request->leg.failed);
    list_remove(&request->link);
    usage_reader_free(&request->relay.usage);
    model_release(request->model);
    free(request);
}

void request_out_of_memory(struct request *request)
{
    request_fail(request, OUTCOME_EXHAUSTED, "the router is out of memory");
}

void request_fail(struct request *request, enum outcome outcome, const char *format, ...)
{
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    int status = ending_of(outcome).own_status;
    request_settle(request, outcome);
    if (request->relay.status == 0 && !request->relay.has_early_head)
        respond_error_as(&request->id, request->exchange, status, message);
    else
        relay_break(request, status, message);
    request_destroy(request);
}
