/*
 * The pace that a request's body must keep. A body that is too slow is refused in the end. A body
 * that is only stalled may go on, until other requests need its memory or its descriptor.
 */
#include "http/exchange.h"

static const double bytes_per_s_min = 1024;

/* A body is stalled once it is so far behind the pace that would fill its buffer in `fill_s`. */
static const double stall_s = 2;
static const double fill_s = 300;

static const double stalled_check_s = 0.5;

/* Refusing a body as small as this frees too little to be done before memory has run out. */
enum {
    SMALL_BODY_BYTES = 65536
};

void exchange_refuse_late(struct http_exchange *exchange)
{
    exchange_refuse(exchange, 408, "the request did not arrive in time (--client-timeout)");
}

static void set_next_check(struct http_exchange *exchange, double now_s)
{
    double check_s = exchange->is_stalled ? now_s + stalled_check_s : exchange->body_stalled_s;
    stream_set_deadline(exchange->stream, MIN(check_s, exchange->body_due_s) - now_s);
}

/* Bytes buy time at each pace, but only a limited time can be saved up. */
void exchange_note_pace(struct http_exchange *exchange, size_t length)
{
    double now_s = loop_now_s(exchange->server->loop);
    double earned_s = exchange->body_due_s + (double)length / bytes_per_s_min;
    exchange->body_due_s = MIN(earned_s, now_s + exchange->server->settings.stall_timeout_s);

    double bytes_per_s = MAX(bytes_per_s_min, (double)exchange->request.body.capacity / fill_s);
    earned_s = MAX(exchange->body_stalled_s, now_s - stall_s) + (double)length / bytes_per_s;
    exchange->body_stalled_s = MIN(earned_s, now_s + stall_s);

    /* The drips of a body that stays behind must not put its next check off. */
    if (exchange->body_stalled_s > now_s) {
        exchange->is_stalled = false;
        exchange->budget_refusals = exchange->request.budget->refusals;
        stream_set_idle(exchange->stream, false);
        set_next_check(exchange, now_s);
    }
}

static bool is_memory_needed(const struct http_exchange *exchange)
{
    const struct budget *budget = exchange->request.budget;
    size_t held = exchange->request.body.capacity;
    return (held > 0 && budget->refusals != exchange->budget_refusals) ||
           (held > SMALL_BODY_BYTES && budget->used > budget->limit / 2);
}

void exchange_check_pace(struct http_exchange *exchange)
{
    double now_s = loop_now_s(exchange->server->loop);
    if (now_s >= exchange->body_due_s) {
        exchange_refuse_late(exchange);
        return;
    }

    if (now_s >= exchange->body_stalled_s) {
        if (!exchange->is_stalled)
            stream_set_idle(exchange->stream, true);
        exchange->is_stalled = true;

        /* Bytes that wait to be read show that the router is the one that is behind. */
        if (is_memory_needed(exchange) && !stream_has_input(exchange->stream)) {
            exchange_refuse(exchange, 408,
                            "the request's body stalled while other requests needed its memory "
                            "(--max-buffered-bytes)");
            return;
        }
    }
    set_next_check(exchange, now_s);
}
