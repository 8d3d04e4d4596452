/*
 * The one judgement of who is at fault when an attempt fails. A status code cannot tell: a sound
 * engine answers some bad requests with 500, and a misconfigured one answers good requests with
 * 400. So an engine is judged beside its peers.
 *
 *     The same request then succeeds on a peer.    The engine was at fault.
 *     The same request fails on a peer as well.    The request was at fault.
 *     No peer gets the request.                    The engine was at fault if it lost the request
 *                                                  or stalled, or if it is a suspect.
 *
 * An engine is a suspect once it has failed so many more requests than its peers that chance is no
 * explanation. A peer is then asked for a second opinion on whatever the suspect fails, even on a
 * 400, which otherwise is final. Only faults reach the breaker, and being busy is never a fault.
 */
#pragma once

#include "placement/lease.h"

/* Whether the request could go to another engine after this attempt. */
enum recourse {
    RECOURSE_NONE,
    RECOURSE_IF_SUSPECT, /* The failure is of a kind that is normally final. */
    RECOURSE_RETRY,
};

struct failed_attempt {
    enum verdict verdict;
    bool had_output;
    enum recourse recourse;
    bool was_aborted; /* The engine was told to stop, so the request did not bring it down. */
};

struct ruling {
    bool should_retry;
    bool blames_engine;  /* The evidence so far points at the engine, and not at the request. */
    bool blames_request; /* It has now failed alike on two engines, while others are served. */
};

/* Call before the lease is returned. Takes the placement lock. */
struct ruling judge_failure(struct lease *lease, struct failed_attempt attempt, double now_s);

enum stall {
    STALL_NONE,
    STALL_POSSIBLE, /* The engine was silent, but there is no forecast to compare the wait with. */
    STALL_FOUND,
};

/*
 * For a wait that ended before any output: whether it went well past the forecast, while the
 * engine made no progress on anything. Takes the placement lock. `body_bytes` stands in for the
 * length of a prompt that the policy did not read.
 */
enum stall judge_stall(const struct lease *lease, double sent_s, size_t body_bytes, double now_s);

/* The attempt has produced its first output or, if `is_whole`, all of it. Needs the lock. */
void judge_success(struct lease *lease, bool is_whole, double now_s);

/* The attempt is over, and whatever it showed has been judged. Needs the lock. */
void judge_end(struct lease *lease, double now_s);

/* How many recent failures stand in for work on the target, so that it does not look idle. */
double judge_failure_charge(const struct target *target, double now_s);

/* Whether the engine's latest attempts have all broken down, through whoever's fault. */
bool judge_is_failing(const struct engine *engine, double now_s);
