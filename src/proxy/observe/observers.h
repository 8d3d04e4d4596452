/* What observe.c calls. Private to this folder. */
#pragma once

#include "proxy/observe/trace.h"
#include "proxy/request.h"

/* counting.c */

void count_dispatch(const struct leg *leg);
void count_failure(const struct leg *leg, enum http_failure failure);
void count_attempt(const struct leg *leg, enum verdict verdict, double now_s);
void count_first_token(const struct request *request, double now_s);
void count_end(const struct request *request, struct ending ending, int status);

/* notes.c, which writes the request's record */

/* Later calls do nothing. */
void note_request(struct request *request);

void note_sent(struct leg *leg);
void note_attempt_end(struct leg *leg, double now_s);
void note_first_token(struct request *request, double now_s);
void note_end(struct request *request, const char *outcome, int status);

/* routing_log.c */

void routing_log_write(const struct leg *leg);
