/* How the steps of a request write its record. None of these can fail the request. */
#pragma once

#include "proxy/journal/record.h"

struct leg;
struct request;

/* A request's part. Starts as all zeros. */
struct notes {
    struct record *record; /* In the loop's book. NULL if nothing would read it. */
    struct buffer access_line;
};

void note_arrival(struct request *request);

/* The body has been read, or never will be. Later calls do nothing. */
void note_model(struct request *request);

/* Whether or not a target was found. */
void note_placement(struct leg *leg, const struct explanation *explanation);

void note_sent(struct leg *leg);
void note_attempt_end(struct leg *leg, double now_s);
void note_first_token(struct request *request, double now_s);

/* With --decision-headers, appends them. */
void notes_write_headers(const struct request *request, struct buffer *headers);

/* `status` is what the client was told, or zero. */
void note_end(struct request *request, const char *outcome, int status);
