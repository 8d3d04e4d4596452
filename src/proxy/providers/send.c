/* A request for a provider's model. It takes no lease, and its reply is relayed as an engine's. */
#include "proxy/request.h"

#include "base/clock.h"

/* Neither the client's headers nor its query go out, since either may hold its credentials. */
static struct buffer write_head(const struct request *request)
{
    const struct provider *provider = request->provider;
    const struct http_request *incoming = &request->incoming;
    struct slice type = http_head_find(&incoming->head, "content-type");

    struct buffer head = {0};
    http_begin_request(&head, SLICE("POST"), &provider->url, slice_of(request->endpoint->route));
    buffer_append(&head, buffer_slice(&provider->headers));
    if (!http_find_header(buffer_slice(&provider->headers), "content-type").data)
        http_write_header(&head, "content-type",
                          request->inspection.model_json.data ? SLICE("application/json") : type);
    http_write_number_header(&head, "content-length", incoming->body.length);
    buffer_append_text(&head, "\r\n");
    return head;
}

void request_failed_at_provider(struct request *request, enum call_failure failure,
                                const char *cause)
{
    const struct provider *provider = request->provider;
    leg_end_attempt(&request->leg, VERDICT_NONE);

    double deadline_s = request->arrived_s + request->proxy->router->options->request_timeout_s;
    if (failure == CALL_FAILURE_LOCAL)
        request_fail(request, OUTCOME_EXHAUSTED, "the router cannot open a connection: %s", cause);
    else if (request->relay.status == 0 && request->leg.attempts <= provider->retries_max &&
             clock_now_s() < deadline_s)
        request_send_to_provider(request);
    else if (failure == CALL_FAILURE_TIMEOUT)
        request_fail(request, OUTCOME_TIMEOUT, "the provider %s timed out: %s", provider->name,
                     cause);
    else
        request_fail(request, OUTCOME_ENGINE_FAILURE, "the provider %s failed: %s", provider->name,
                     cause);
}

void request_send_to_provider(struct request *request)
{
    static const struct http_call_events events = {leg_received, leg_failed};
    const struct provider *provider = request->provider;
    struct leg *leg = &request->leg;
    double deadline_s = request->arrived_s + request->proxy->router->options->request_timeout_s;

    leg->attempts++;
    leg->status = 0;
    observe_attempt(leg);
    if (splice_make(&leg->body, &request->inspection.outline, NULL, 0)) {
        struct http_call_plan plan = {
            .url = &provider->url,
            .head = write_head(request),
            .timeouts.connect_s = provider->timeout_s,
            .timeouts.first_byte_s = provider->timeout_s,
            .timeouts.idle_s = provider->timeout_s,
            .timeouts.total_s = deadline_s - clock_now_s(),
            .owner_judges_progress = true,
        };
        plan.body = splice_parts(&leg->body, &plan.body_parts);
        leg->call = http_call_start(&request->proxy->pool, &plan, &events, leg);
    }
    if (!leg->call)
        request_out_of_memory(request);
}
