/* What observe.c calls. Private to this folder. */
#pragma once

#include "proxy/request.h"

/* counting.c */

void count_arrival(const struct request *request);
void count_demand(const char *model);
void count_attempt(const struct leg *leg);
void count_failure(const struct leg *leg, enum call_failure failure);
void count_attempt_end(const struct leg *leg, enum verdict verdict, double now_s);
void count_backoff(const struct request *request, double wait_s);
void count_first_token(const struct request *request, double now_s);
void count_usage(const struct request *request);
void count_end(const struct request *request, struct ending ending, int status);

/* notes.c. The first makes the record, if it is wanted; the others need one. */

void note_request(struct request *request);
void note_routed_model(struct request *request);
void note_wait(struct request *request, enum awaited awaited);
void note_placement(struct leg *leg, const struct explanation *explanation);
void note_attempt(struct leg *leg);
void note_failure(struct leg *leg, const char *cause);
void note_attempt_end(struct leg *leg, double now_s);
void note_first_token(struct request *request, double now_s);
void note_move(struct request *request, const char *cause, uint32_t tokens);
void note_no_move(struct request *request, const char *reason);
void note_end(struct request *request, struct ending ending, int status);

/* trace.c. The first makes the trace; the others need one. */

/* NULL for an excluded path, or for want of memory. Trace headers then pass as they came. */
struct trace *trace_begin(const struct request *request);

void trace_attempt(const struct leg *leg);
void trace_failure(const struct leg *leg, enum call_failure failure, const char *cause);
void trace_move(const struct leg *leg, const char *cause, uint32_t tokens);
void trace_attempt_end(const struct leg *leg);
void trace_end(const struct request *request, struct ending ending, int status);

/* routing_log.c */

void routing_log_write(const struct leg *leg);

/* The engine of the leg's lease, or the request's provider. */
static inline const char *attempt_server(const struct leg *leg)
{
    const struct provider *provider = leg->request->provider;
    return provider ? provider->name : leg->lease.target->engine->url.text;
}
