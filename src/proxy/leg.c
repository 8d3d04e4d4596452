/* The send step: one attempt at one engine. */
#include "proxy/request.h"

#include "base/clock.h"
#include "http/forward.h"

#include <inttypes.h>

_Static_assert((int)SPLICE_PARTS_MAX <= (int)HTTP_BODY_PARTS_MAX, "an edited body fits one write");

static struct buffer write_head(const struct leg *leg, const char *wire_id)
{
    const struct request *request = leg->request;
    const struct options *options = request->proxy->router->options;
    const struct http_request *incoming = &request->incoming;
    const struct target *target = leg->lease.target;

    if (!wire_id && options->sends_request_id &&
        !http_head_find(&incoming->head, "x-request-id").data)
        wire_id = request->id.text;
    bool has_own_key = options->api_key && options->api_key[0] && !incoming->is_stranger;
    bool replaces_key = incoming->credential_is_ours;

    const char *dropped[12] = {"host", "expect"};
    size_t count = 2;
    if (wire_id)
        dropped[count++] = "x-request-id";
    if (target->rank != NO_RANK)
        dropped[count++] = "x-data-parallel-rank";
    if (request->split)
        dropped[count++] = "accept-encoding"; /* Both replies have to be read. */
    if (request->observed.trace) {
        dropped[count++] = "traceparent";
        dropped[count++] = "tracestate";
    }
    if (replaces_key) {
        dropped[count++] = "authorization";
        dropped[count++] = "x-api-key";
    }

    struct buffer head = {0};
    buffer_reserve(&head, incoming->head.text.length + 256);
    http_begin_request(&head, incoming->method, &target->engine->url, incoming->target);
    http_forward_headers(&head, &incoming->head, dropped);
    if (request->observed.trace)
        trace_write_context(leg, &head);

    if (has_own_key && (replaces_key || !http_head_find(&incoming->head, "authorization").data))
        http_write_bearer(&head, options->api_key);
    if (wire_id)
        http_write_header(&head, "x-request-id", slice_of(wire_id));
    if (target->rank != NO_RANK)
        buffer_printf(&head, "x-data-parallel-rank: %d\r\n", leg->sent_rank);
    if (incoming->head.length != HTTP_LENGTH_UNDECLARED)
        http_write_number_header(&head, "content-length", leg->body.length);
    buffer_append_text(&head, "\r\n");
    return head;
}

static bool write_body(struct leg *leg, struct edits *edits)
{
    const struct request *request = leg->request;
    const struct inspection *inspection = &request->inspection;

    if ((request->needs & NEEDS_PRIORITY) && inspection->outline.inside)
        buffer_printf(edits_compose(edits, request->proxy->router->options->priority_field),
                      "%" PRId64, inspection->key.priority);
    return edits_splice(edits, &inspection->outline, &leg->body);
}

static struct http_timeouts find_timeouts(const struct leg *leg)
{
    const struct request *request = leg->request;
    const struct options *options = request->proxy->router->options;

    /* The first byte of a reply that is not streamed waits for the whole generation. */
    bool limits_first_byte = request->inspection.streamed || options->always_limits_first_byte;
    return (struct http_timeouts){
        .connect_s = options->connect_timeout_s,
        .first_byte_s = limits_first_byte ? options->first_byte_timeout_s : 0,
        .idle_s = options->idle_timeout_s,
        .total_s = request->arrived_s + options->request_timeout_s - leg->started_s,
    };
}

bool leg_send(struct leg *leg, struct edits *edits, const char *wire_id)
{
    static const struct http_call_events events = {leg_received, leg_failed};
    struct request *request = leg->request;
    const struct lease *lease = &leg->lease;

    request_leave_queue(request);
    leg->attempts++;
    leg->sent_rank = target_rank_number(lease->target);
    leg->started_s = clock_now_s();
    leg->status = 0;
    request->is_vetted = false;
    observe_attempt(leg);

    if (write_body(leg, edits)) {
        struct http_call_plan plan = {
            .url = &lease->target->engine->url,
            .head = write_head(leg, wire_id),
            .timeouts = find_timeouts(leg),
            .owner_judges_progress = true,
        };
        plan.body = splice_parts(&leg->body, &plan.body_parts);
        leg->call = http_call_start(&request->proxy->pool, &plan, &events, leg);
    }
    if (leg->call)
        return true;
    request_out_of_memory(request);
    return false;
}

void leg_end_attempt(struct leg *leg, enum verdict verdict)
{
    http_call_cancel(leg->call);
    held_reply_destroy(leg->held);
    leg->call = NULL;
    leg->held = NULL;
    event_framer_free(&leg->framer);
    leg->framer = (struct event_framer){0};
    leg->error_status = 0;
    leg->is_events = leg->has_output = false;
    if (!leg->lease.target)
        return;
    /* A lease that was never used frees no room that anyone waiting had not seen. */
    bool was_used = leg->started_s > 0;
    double now_s = clock_now_s();
    if (was_used)
        observe_attempt_end(leg, verdict, now_s);
    leg->started_s = 0;
    lease_return(&leg->lease, verdict, now_s);
    if (was_used)
        request_announce_room(leg->request);
}
