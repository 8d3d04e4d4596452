/*
 * The steps of a request say here what has happened, and observe.c passes it on to whatever is
 * listening. None of these can change the request's course.
 *
 *     counting.c      metrics
 *     notes.c         its record, for the journal, the access log and --decision-headers
 *     trace.c         its spans
 *     recorder.c      its line for --record-trace
 *     routing_log.c   production-stack's line in the log
 */
#pragma once

#include "net/failure.h"
#include "placement/verdict.h"
#include "proxy/observe/record.h"
#include "proxy/outcome.h"

struct http_exchange;
struct leg;
struct options;
struct proxy;
struct request;

/* What they keep of a request. Starts as all zeros. */
struct observation {
    struct record *record; /* In the loop's shard. NULL if nothing would read it. */
    struct buffer access_line;
    struct trace *trace;         /* NULL unless it is traced. */
    struct recording *recording; /* NULL without --record-trace. */
    const char *provided_model;  /* The id of the model, if a provider serves it. */
    uint32_t outputs;            /* Events of the reply that carried output. */
    uint32_t moves;
    const char *unmoved_reason; /* Why the stream could not move when it had to, or NULL. */
};

void observe_arrival(struct request *request);

/* Its body has been read. `model` is a metric label: the one for which it counts as demand. */
void observe_demand(struct request *request, const char *model);

/* A model route would have given it this model, if the model had an engine. */
void observe_passed_over(const struct request *request, const char *model);

/* It has joined the queue, or with AWAITED_NOTHING left it. */
void observe_wait(struct request *request, enum awaited awaited);

/* Whether a target was found or not, and whether the request goes there now or is held. */
void observe_placement(struct leg *leg, const struct explanation *explanation);

/* An attempt, at the target of the leg's lease or at the request's provider. */
void observe_attempt(struct leg *leg);
void observe_failure(struct leg *leg, enum call_failure failure, const char *cause);
void observe_attempt_end(struct leg *leg, enum verdict verdict, double now_s);
void observe_backoff(const struct request *request, double wait_s);

/* The reply that the client gets. */
void observe_head(const struct request *request, struct buffer *headers);
void observe_first_token(struct request *request, double now_s);
void observe_outputs(struct request *request, uint32_t count);
void observe_usage(const struct request *request);

/* The attempt has taken the stream over, with that many tokens of output in its prompt. */
void observe_move(struct request *request, const char *cause, uint32_t tokens);
void observe_no_move(struct request *request, const char *cause, const char *reason);

void observe_end(struct request *request, struct ending ending);

/* A request that the router answers itself. `status` is zero if the client has left. */
void observe_own_route(struct proxy *proxy, struct http_exchange *exchange, const char *id,
                       int status);

/* For a request that has a trace: the attempt's own headers, in place of the client's. */
void trace_write_context(const struct leg *leg, struct buffer *head);

/* Whether the session's id is wanted as text. */
bool routing_log_is_on(const struct options *options);
