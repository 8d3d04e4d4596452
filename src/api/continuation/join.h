/* Checks that a second engine's stream goes on from the first, and makes the two read as one. */
#pragma once

#include "api/continuation/plan.h"
#include "api/events.h"

/* What is known of one attempt's stream. Starts as all zeros for each. */
struct join_progress {
    struct buffer heard;  /* Its text, until that has been judged. */
    size_t dropped_bytes; /* Of the overlap. */
    bool has_opened_text;
    bool has_closed_text;
};

struct join {
    struct plan plan;
    bool has_seen_prompt; /* The engine has shown that its prompt ends with the handed text. */
    struct join_progress progress;

    /* What the client knows the reply by, as JSON text. */
    struct buffer id;
    struct buffer created;
    struct buffer item_id;
    uint64_t next_sequence_number;
};

/* Sets all but the plan, in a join of all zeros. False means out of memory. */
bool join_init(struct join *join, const struct transcript *transcript);
void join_free(struct join *join);

/* Forgets what an earlier attempt has sent. */
void join_begin_attempt(struct join *join);

enum fit {
    FIT_UNKNOWN, /* More events are needed. */
    FIT_GOOD,
    FIT_DIVERGES, /* The model chose other words, and another attempt might fit. */
    FIT_BAD,      /* The engine is not continuing the reply. */
};

/* Takes an attempt's events one by one until the fit is known, without its errors and comments. */
enum fit join_judge(struct join *join, const struct event *event);

/*
 * After a good fit: appends whole events as the client must see them, from the attempt's first.
 * False means that they cannot be made part of the reply.
 */
bool join_rewrite(struct join *join, struct slice events, struct buffer *out);
