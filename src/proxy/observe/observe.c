#include "proxy/observe/observers.h"

#include "base/log.h"
#include "metrics/metrics.h"

#include <stdlib.h>

void observe_arrival(struct request *request)
{
    const struct router *router = request->proxy->router;
    struct observation *observed = &request->observed;
    if (router->access_log)
        observed->access_line =
            access_log_begin(router->access_log, request->exchange, &request->incoming);
    if (request->is_rehearsal)
        return;

    metrics_record(METRIC_REQUESTS_IN_FLIGHT, LABELS(request->endpoint->route), 1);
    if (router->tracer)
        observed->trace = trace_begin(request);
}

void observe_demand(struct request *request, const char *model)
{
    struct recorder *recorder = request->proxy->router->recorder;
    if (request->is_rehearsal)
        return;

    metrics_count(METRIC_INCOMING_REQUESTS, LABELS(model));
    note_request(request);
    if (recorder && !request->provider && request->endpoint->prefills &&
        request->endpoint != &endpoint_other)
        request->observed.recording =
            recording_begin(recorder, &request->inspection.key, request->arrived_s);
}

void observe_attempt(struct leg *leg)
{
    const struct request *request = leg->request;
    const struct lease *lease = &leg->lease;
    if (request->observed.trace)
        trace_attempt_begin(leg);
    if (request->provider) {
        log_debug("request %s goes to provider %s", request->id.text, request->provider->name);
        return;
    }

    count_dispatch(leg);
    note_sent(leg);
    log_debug("request %s goes to %s: %s, %s, %s; about %u of %u tokens cached", request->id.text,
              lease->target->name, algorithm_name(lease->decision.algorithm),
              decision_kind_name(lease->decision.kind), reason_name(lease->decision.reason),
              lease->cached_tokens, lease->prompt_tokens);
    if (routing_log_is_on(request->proxy->router->options))
        routing_log_write(leg);
}

void observe_failure(struct leg *leg, enum http_failure failure, const char *cause)
{
    const struct request *request = leg->request;
    if (request->provider)
        log_warning("request %s failed at provider %s: %s", request->id.text,
                    request->provider->name, cause);
    else
        log_warning("request %s failed on %s: %s", request->id.text,
                    leg->lease.target->engine->url.text, cause);

    leg->failure = cause;
    count_failure(leg, failure);
    if (request->observed.trace)
        trace_attempt_failed(leg, failure, cause);
}

void observe_attempt_end(struct leg *leg, enum verdict verdict, double now_s)
{
    count_attempt(leg, verdict, now_s);
    note_attempt_end(leg, now_s);
    if (leg->request->observed.trace)
        trace_attempt_end(leg);
}

void observe_first_token(struct request *request, double now_s)
{
    count_first_token(request, now_s);
    note_first_token(request, now_s);
}

void observe_events(struct request *request, struct slice events)
{
    if (request->observed.recording)
        recording_count_events(request->observed.recording, events);
}

void observe_end(struct request *request, struct ending ending)
{
    const struct relay *relay = &request->relay;
    struct observation *observed = &request->observed;
    int status = relay->status != 0 ? relay->status : ending.own_status;

    note_end(request, ending.error_type ? ending.error_type : "success", status);
    if (!request->is_rehearsal)
        count_end(request, ending, status);
    if (observed->trace)
        trace_end(request, ending.error_type, ending.own_status);

    /* What a request that got no reply would have generated is unknown, so it is left out. */
    if (observed->recording && relay->status / 100 == 2)
        recording_finish(observed->recording, relay->usage.usage.output_tokens);
    else
        free(observed->recording);
    *observed = (struct observation){0};
}
