/* What spans say, in the names that each replaced router's users know. Private to trace.c. */
#pragma once

#include "proxy/request.h"
#include "tracing/span.h"

/* These two complete `start`, begin the span and add what is known by then. */
void describe_request(struct span *span, struct span_start *start, const struct request *request);
void describe_attempt(struct span *span, struct span_start *start, const struct leg *leg);

void describe_status(struct span *span, const struct request *request, int status);

/* `engine_url` and `decision` are those of the last attempt. The URL is empty if there was none. */
void describe_request_end(struct span *span, const struct request *request, const char *engine_url,
                          struct decision decision);

const struct url *attempt_url(const struct leg *leg);
const char *phase_name(enum role role);
