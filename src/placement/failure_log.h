/*
 * The recent failed attempts of each request, kept by a fingerprint of the request's content. So
 * the router's own retries and the copies that a client sends again add to one record.
 * Everything here but failure_log_may_have needs the placement lock.
 */
#pragma once

#include "fleet/engine.h"
#include "placement/verdict.h"

enum {
    FAILURES_KEPT_MAX = 4,
    FAILURE_LOG_ROWS = 4096,
};

/* Whether the engine went down with the attempt. */
enum aftermath {
    AFTERMATH_HARMLESS,
    AFTERMATH_UNKNOWN,
    AFTERMATH_FATAL,
};

struct failure {
    /* These two find the target again, if it is still in the fleet. */
    uint32_t slot;
    uint64_t joined;
    uint64_t engine_id;

    enum verdict verdict;
    enum aftermath aftermath;
    double sent_s;
    double ended_s;
    double doubted_s; /* When its engine came into doubt, if it was a suspect. */
    double doubt;     /* What the failure added to the doubt in its engine. */

    bool had_output;
    bool was_under_way; /* Its output had begun a good while before. */
    bool was_trial;
    bool was_suspect; /* The engine was already in doubt, so its word on the request is weak. */
    bool is_evidence; /* False if the client chose the engine, and so no peer can be compared. */
    bool is_charged;  /* To the target's load. */
    bool is_counted;  /* As the engine's fault. */
};

struct failures {
    uint32_t count;
    struct failure items[FAILURES_KEPT_MAX];
};

/* Starts as all zeros. A fingerprint is never zero. */
struct failure_log {
    _Atomic uint64_t fingerprints[FAILURE_LOG_ROWS];
    struct failures rows[FAILURE_LOG_ROWS];
};

/* Any thread. Nearly every request is new to the log, and so gets by without the lock. */
static inline bool failure_log_may_have(const struct failure_log *log, uint64_t fingerprint)
{
    return fingerprint != 0 && log->fingerprints[fingerprint % FAILURE_LOG_ROWS] == fingerprint;
}

/* Leaves out what has expired. NULL means that the request has no recent failure. */
struct failures *failure_log_find(struct failure_log *log, uint64_t fingerprint, double now_s);

/* Does nothing if the row is needed for another request, which has brought an engine down. */
void failure_log_add(struct failure_log *log, uint64_t fingerprint, const struct failure *failure);

void failure_log_forget(struct failure_log *log, uint64_t fingerprint);
