/*
 * A request's spans, in a whole fleet and in a split one:
 *
 *     request                      request
 *       attempt                      prefill
 *       attempt                        attempt
 *                                    decode
 *                                      attempt
 */
#include "proxy/observe/observers.h"

#include "base/clock.h"
#include "proxy/observe/trace_attributes.h"
#include "tracing/tracer.h"

#include <stdlib.h>

struct leg_trace {
    struct span span; /* Only in a split fleet. Elsewhere it would repeat the request's. */
    struct span attempt;
    bool is_attempting;
    uint32_t attempts;

    /* Of the latest attempt. */
    int status;
    enum call_failure failure;
    const char *cause;
    double ended_unix_s;
};

struct trace {
    struct span span;    /* Holds only its context unless that is sampled. */
    struct buffer state; /* The client's tracestate, if its trace goes on. */
    struct leg_trace legs[2];

    /* Times come from the steady clock, so that spans nest even if the date is stepped. */
    double unix_offset_s;

    /* Of the latest attempt. The engine may have left the fleet by the end. */
    struct decision decision;
    char engine_url[sizeof((struct url *)NULL)->text];
};

static double now_unix_s(const struct trace *trace)
{
    return clock_now_s() + trace->unix_offset_s;
}

static struct leg_trace *find_leg(const struct leg *leg)
{
    return &leg->request->observed.trace->legs[leg->role != ROLE_PREFILL];
}

static bool is_excluded(const struct request *request)
{
    const struct strings *paths = &request->proxy->router->options->otel_excluded_paths;
    for (size_t i = 0; i < paths->count; i++) {
        if (slice_is(request->input.http.path, paths->items[i]))
            return true;
    }
    return false;
}

/* All zeros unless there is exactly one traceparent, and it is valid. */
static struct trace_context read_parent(struct slice headers, struct buffer *state)
{
    struct trace_context parent = {0};
    size_t parents = 0;
    for (struct http_header header; http_next_header(&headers, &header);) {
        if (slice_is_caseless(header.name, "traceparent")) {
            parents++;
            trace_context_parse(header.value, &parent);
        } else if (slice_is_caseless(header.name, "tracestate") && header.value.length > 0) {
            buffer_append_text(state, state->length > 0 ? "," : "");
            buffer_append(state, header.value);
        }
    }
    if (parents == 1 && parent.span_id)
        return parent;
    buffer_free(state);
    return (struct trace_context){0};
}

struct trace *trace_begin(const struct request *request)
{
    struct trace *trace = is_excluded(request) ? NULL : calloc(1, sizeof *trace);
    if (!trace)
        return NULL;

    struct proxy *proxy = request->proxy;
    struct trace_context parent = read_parent(request->input.http.head.headers, &trace->state);
    trace->span.context =
        trace_context_enter(&parent, proxy->router->tracer->sampler, &proxy->random);
    if (!trace->span.context.sampled)
        return trace;

    trace->unix_offset_s = clock_unix_s() - clock_now_s();
    struct span_start start = {
        .context = trace->span.context,
        .parent_id = parent.span_id,
        .parent_is_remote = parent.span_id != 0,
        .state = buffer_slice(&trace->state),
        .unix_s = request->arrived_s + trace->unix_offset_s,
    };
    describe_request(&trace->span, &start, request);
    return trace;
}

static struct span_start start_child(const struct leg *leg, const struct span *parent)
{
    const struct trace *trace = leg->request->observed.trace;
    return (struct span_start){
        .context = trace_context_child(&parent->context, &leg->request->proxy->random),
        .parent_id = parent->context.span_id,
        .state = buffer_slice(&trace->state),
        .unix_s = now_unix_s(trace),
    };
}

void trace_attempt(const struct leg *leg)
{
    const struct provider *provider = leg->request->provider;
    struct trace *trace = leg->request->observed.trace;
    struct leg_trace *traced = find_leg(leg);
    if (!trace->span.context.sampled)
        return;
    trace_attempt_end(leg); /* One at a provider has no lease, whose return would have ended it. */

    bool has_span = leg->role != ROLE_WHOLE && !provider;
    if (has_span && traced->attempts == 0) {
        struct span_start start = start_child(leg, &trace->span);
        start.kind = SPAN_INTERNAL;
        start.name = slice_of(phase_name(leg->role));
        span_begin(&traced->span, &start);
    }

    struct span_start start = start_child(leg, has_span ? &traced->span : &trace->span);
    describe_attempt(&traced->attempt, &start, leg);
    traced->is_attempting = true;
    traced->attempts++;
    traced->failure = CALL_FAILURE_NONE;

    trace->decision = leg->lease.decision;
    snprintf(trace->engine_url, sizeof trace->engine_url, "%s", attempt_url(leg)->text);
}

void trace_write_context(const struct leg *leg, struct buffer *head)
{
    /* An engine is told of a trace that is not sampled too, or it would start its own. */
    const struct trace *trace = leg->request->observed.trace;
    const struct span *span = trace->span.context.sampled ? &find_leg(leg)->attempt : &trace->span;
    trace_context_write(&span->context, head);
    if (trace->state.length > 0 && !trace->state.failed)
        http_write_header(head, "tracestate", buffer_slice(&trace->state));
}

void trace_failure(const struct leg *leg, enum call_failure failure, const char *cause)
{
    find_leg(leg)->failure = failure;
    find_leg(leg)->cause = cause;
}

void trace_move(const struct leg *leg, const char *cause, uint32_t tokens)
{
    struct leg_trace *traced = find_leg(leg);
    if (!traced->is_attempting)
        return;
    span_set_text(&traced->attempt, "kvroute.move_cause", cause);
    span_set_number(&traced->attempt, "kvroute.continued_after_tokens", tokens);
}

/* Gives `span` the fate of the leg's latest attempt. */
static void end_as_attempt(const struct request *request, const struct leg_trace *traced,
                           struct span *span)
{
    if (traced->failure != CALL_FAILURE_NONE) {
        span_fail(span, call_failure_name(traced->failure), traced->cause);
    } else if (traced->status >= 500) {
        char status[12];
        snprintf(status, sizeof status, "%d", traced->status);
        span_fail(span, status, NULL);
    }
    span_end(span, traced->ended_unix_s);
    tracer_record(request->proxy->router->tracer, span);
}

void trace_attempt_end(const struct leg *leg)
{
    struct leg_trace *traced = find_leg(leg);
    if (!traced->is_attempting)
        return;
    traced->is_attempting = false;
    traced->ended_unix_s = now_unix_s(leg->request->observed.trace);
    traced->status = leg->attempt.status;
    if (traced->status != 0)
        describe_status(&traced->attempt, leg->request, traced->status);
    end_as_attempt(leg->request, traced, &traced->attempt);
}

static void end_request(const struct request *request, struct ending ending, int status)
{
    struct trace *trace = request->observed.trace;
    struct span *span = &trace->span;
    if (status != 0)
        describe_status(span, request, status);
    describe_request_end(span, request, trace->engine_url, trace->decision);
    span_set_text(span, "kvroute.outcome", ending_name(ending));
    if (request->observed.moves > 0)
        span_set_number(span, "kvroute.moves", request->observed.moves);
    if (request->observed.unmoved_reason)
        span_set_text(span, "kvroute.not_moved", request->observed.unmoved_reason);

    /* A stream that breaks has already been given its 200. */
    if (ending.error_type && (status >= 500 || ending.own_status >= 500))
        span_fail(span, ending.error_type, NULL);
    span_end(span, now_unix_s(trace));
    tracer_record(request->proxy->router->tracer, span);
}

void trace_end(const struct request *request, struct ending ending, int status)
{
    struct trace *trace = request->observed.trace;
    trace_attempt_end(&request->leg);
    for (size_t i = 0; i < COUNT_OF(trace->legs); i++) {
        struct leg_trace *traced = &trace->legs[i];
        if (traced->span.context.span_id) {
            span_set_number(&traced->span, "kvroute.attempts", traced->attempts);
            end_as_attempt(request, traced, &traced->span);
        }
        buffer_free(&traced->span.fields);
        buffer_free(&traced->attempt.fields);
    }
    if (trace->span.context.sampled)
        end_request(request, ending, status);

    buffer_free(&trace->span.fields);
    buffer_free(&trace->state);
    free(trace);
}
