/*
 * A request's spans. Callers check that there is a trace, so tracing that is off costs only that.
 *
 *     request                      request
 *       attempt                      prefill
 *       attempt                        attempt
 *                                    decode
 *                                      attempt
 */
#pragma once

#include "base/buffer.h"
#include "http/failure.h"

struct leg;
struct request;
struct trace;

/* NULL for an excluded path, or for want of memory. Trace headers then pass as they came. */
struct trace *trace_begin(const struct request *request);

/* At the engine of the leg's lease, or at the request's provider. It ends the leg's last attempt.
 */
void trace_attempt_begin(const struct leg *leg);

/* Appends the attempt's traceparent and tracestate. The client's own must be left out. */
void trace_write_context(const struct leg *leg, struct buffer *head);

void trace_attempt_failed(const struct leg *leg, enum http_failure failure, const char *cause);

/* Does nothing unless an attempt is under way. */
void trace_attempt_end(const struct leg *leg);

/* Frees the trace. `fault` is NULL on success; `own_status` is the one that it stands for, or 0. */
void trace_end(struct request *request, const char *fault, int own_status);
