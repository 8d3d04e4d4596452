/*
 * A leg is a request's business with one upstream at a time: an engine of some role, or a provider.
 * A request has one leg, and a second for the prefill in a split fleet.
 */
#pragma once

#include "api/edits.h"
#include "api/events.h"
#include "http/call.h"
#include "placement/placement.h"
#include "proxy/held_reply.h"

/* What a step tells the driver. */
enum step {
    STEP_GO_ON,
    STEP_WAIT,
    STEP_FAIL,
};

/* What one read from an upstream brought. In a stream of events, the text is whole events. */
struct piece {
    const struct http_head *head; /* Only in the first piece. */
    struct slice text;
    bool last;
};

/* Starts as all zeros for each attempt. */
struct attempt {
    double started_s; /* Zero until it has been sent. */
    int sent_rank;
    struct http_call *call;
    enum call_failure failure;
    const char *cause;

    int status;       /* Zero until the reply's head comes. */
    int error_status; /* What the first error event in the stream stands for, or zero. */
    bool is_events;
    bool ends_at_close;
    bool has_output;
    bool was_aborted;  /* The engine ended the reply because it was told to. */
    bool is_misfit;    /* Its output does not continue the reply that the client has. */
    bool has_diverged; /* That is only because the model chose other words. */
    struct event_framer framer;
    struct held_reply *held;
};

struct leg {
    struct request *request;
    enum role role;
    const struct policy *policy;

    struct lease lease; /* Not held for an attempt at a provider. */
    struct splice body;
    struct attempt attempt;
    struct attempt_record *noted;

    uint32_t attempts;
    struct buffer failed; /* Pointers to the engines of earlier attempts. */
};

/* place.c. What the leg would ask of placement may be adjusted before it is placed. */
struct placement_request leg_wants(const struct leg *leg, const struct pool *pool);
enum placement_result leg_place(struct leg *leg, const struct placement_request *wanted);
bool leg_has_candidate(const struct leg *leg);

/* leg.c. Sending frees `edits`. `wire_id` replaces the request's id, unless it is NULL. */
enum step leg_send(struct leg *leg, struct edits *edits, const char *wire_id);

/* Counts the attempt, closes its connection if that is still open, and returns its lease. */
void leg_end_attempt(struct leg *leg, enum verdict verdict);

/* upstream.c. Says where and how the attempt goes, to an engine or a provider. */
struct http_call_plan leg_plan_call(const struct leg *leg, const char *wire_id);

/* receive.c. The call's events, which advance the request. */
extern const struct http_call_events leg_events;
bool head_opens_events(const struct http_head *head);

/* Ends the call, and leaves the attempt for the retry phase to judge. */
enum step leg_fail(struct leg *leg, enum call_failure failure, const char *cause);

/* retry.c. Keeps the later attempts of the leg from the engine of its lease. */
void leg_remember_engine(struct leg *leg);

/* Whether the leg waits on an unresponsive engine and has somewhere else to go. */
bool leg_should_move(const struct leg *leg);
