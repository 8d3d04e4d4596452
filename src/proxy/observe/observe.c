#include "proxy/observe/observers.h"

#include "base/log.h"
#include "metrics/metrics.h"

#include <stdlib.h>

void observe_arrival(struct request *request)
{
    if (request->is_dry_run)
        return;

    count_arrival(request);
    if (request->proxy->router->tracer)
        request->observed.trace = trace_begin(request);
}

void observe_demand(struct request *request, const char *model)
{
    struct recorder *recorder = request->proxy->router->recorder;
    if (request->is_dry_run)
        return;

    count_demand(model);
    request->observed.provided_model = request->provider ? model : NULL;
    note_request(request);
    if (request->observed.record && request->route.name_hash != 0)
        note_routed_model(request);
    if (recorder && !request->route.has_changed && !request->provider &&
        request->endpoint->kind == ROUTE_INFERENCE && endpoint_knows_prompt(request->endpoint))
        request->observed.recording = recording_begin(
            recorder, &request->input.inspection.key, slice_of(model),
            slice_of(request->tenant ? request->tenant->name : NULL), request->arrived_s);
}

void observe_passed_over(const struct request *request, const char *model)
{
    if (!request->is_dry_run)
        count_demand(model);
}

void observe_wait(struct request *request, enum awaited awaited)
{
    if (request->observed.record)
        note_wait(request, awaited);
}

void observe_placement(struct leg *leg, const struct explanation *explanation)
{
    if (leg->request->observed.record)
        note_placement(leg, explanation);
}

void observe_attempt(struct leg *leg)
{
    const struct request *request = leg->request;
    const struct lease *lease = &leg->lease;
    if (request->observed.record)
        note_attempt(leg);
    if (request->observed.trace)
        trace_attempt(leg);
    if (request->provider) {
        if (request->route.name_hash != 0)
            decision_count(lease->decision);
        log_debug("request %s goes to provider %s", request->id.text, request->provider->name);
        return;
    }

    count_attempt(leg);
    log_debug("request %s goes to %s: %s, %s, %s; about %u of %u tokens cached", request->id.text,
              lease->target->name, algorithm_name(lease->decision.algorithm),
              decision_kind_name(lease->decision.kind), reason_name(lease->decision.reason),
              lease->cached_tokens, lease->prompt_tokens);
    if (routing_log_is_on(request->proxy->router->options))
        routing_log_write(leg);
}

void observe_failure(struct leg *leg, enum call_failure failure, const char *cause)
{
    const struct request *request = leg->request;
    log_warning("request %s failed %s %s: %s", request->id.text,
                request->provider ? "at provider" : "on", attempt_server(leg), cause);

    count_failure(leg, failure);
    if (request->observed.record)
        note_failure(leg, cause);
    if (request->observed.trace)
        trace_failure(leg, failure, cause);
}

void observe_attempt_end(struct leg *leg, enum verdict verdict, double now_s)
{
    if (leg->lease.target)
        count_attempt_end(leg, verdict, now_s);
    if (leg->request->observed.record)
        note_attempt_end(leg, now_s);
    if (leg->request->observed.trace)
        trace_attempt_end(leg);
}

void observe_backoff(const struct request *request, double wait_s)
{
    count_backoff(request, wait_s);
}

void observe_head(const struct request *request, struct buffer *headers)
{
    if (request->observed.record && request->proxy->router->options->decision_headers)
        record_write_headers(request->observed.record, headers);
}

void observe_first_token(struct request *request, double now_s)
{
    count_first_token(request, now_s);
    if (request->observed.record)
        note_first_token(request, now_s);
}

void observe_outputs(struct request *request, uint32_t count)
{
    request->observed.outputs += count;
}

void observe_usage(const struct request *request)
{
    count_usage(request);
}

void observe_move(struct request *request, const char *cause, uint32_t tokens)
{
    log_info("request %s continues on %s after %u tokens", request->id.text,
             attempt_server(&request->leg), tokens);
    metrics_count(METRIC_STREAMS_MOVED, LABELS(cause));
    request->observed.moves++;
    if (request->observed.record)
        note_move(request, cause, tokens);
    if (request->observed.trace)
        trace_move(&request->leg, cause, tokens);
}

void observe_no_move(struct request *request, const char *cause, const char *reason)
{
    metrics_count(METRIC_STREAMS_NOT_MOVED, LABELS(cause, reason));
    request->observed.unmoved_reason = reason;
    if (request->observed.record)
        note_no_move(request, reason);
}

/* NULL for a request that was at fault itself, and so is no demand that more engines would meet. */
static const char *recorded_outcome(const struct reply *reply, struct ending ending, int status)
{
    if (reply->error_status != 0)
        status = reply->error_status;
    else if (ending.outcome == OUTCOME_CLIENT_LEFT && status < 300)
        return reply->said_done ? "served" : "abandoned";
    else if (ending.own_status != 0 && status < 300)
        status = ending.own_status;

    if (status == 429 || status == 503)
        return "refused";
    if (status >= 500)
        return "failed";
    return status < 300 ? "served" : NULL;
}

static void end_recording(struct request *request, struct ending ending, int status)
{
    const char *outcome = recorded_outcome(&request->reply, ending, status);
    if (!outcome) {
        free(request->observed.recording);
        return;
    }

    if (request->phase == PHASE_RESERVE && ending.outcome == OUTCOME_THROTTLED)
        outcome = "over_quota";

    /* Failing the engine's count, there is one token for each event of output. */
    uint32_t tokens = request->reply.usage.usage.output_tokens;
    if (tokens == 0)
        tokens = MAX(request->observed.outputs, strcmp(outcome, "served") == 0 ? 1U : 0U);
    struct recorded_end end = {outcome, tokens, request->ticket.hold.is_background};
    recording_finish(request->observed.recording, end);
}

void observe_end(struct request *request, struct ending ending)
{
    struct access_log *access_log = request->proxy->router->access_log;
    const struct reply *reply = &request->reply;
    struct observation *observed = &request->observed;
    int status = reply->status != 0 ? reply->status : ending.own_status;

    /* One that was refused as it was read has no record yet. */
    if (!request->is_dry_run) {
        count_end(request, ending, status);
        note_request(request);
    }
    if (observed->record)
        note_end(request, ending, status);
    else if (access_log)
        access_log_end_briefly(access_log, &observed->access_line, request->id.text, status);
    if (observed->trace)
        trace_end(request, ending, status);

    if (observed->recording)
        end_recording(request, ending, status);
    *observed = (struct observation){0};
}

void observe_own_route(struct proxy *proxy, struct http_exchange *exchange, const char *id,
                       int status)
{
    struct access_log *access_log = proxy->router->access_log;
    if (!access_log)
        return;
    struct buffer line = access_log_begin(access_log, exchange, http_exchange_request(exchange));
    access_log_end_briefly(access_log, &line, id, status);
}
