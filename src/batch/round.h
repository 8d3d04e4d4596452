/*
 * All that passes between the runner, on its loop, and the store, on the disk thread. The runner
 * sends its results and says how many lines it wants. It gets those lines back, with the list of
 * jobs that are to run. One round is under way at a time, so neither side needs a lock.
 */
#pragma once

#include "access/keys.h"
#include "batch/lines.h"
#include "batch/upkeep.h"

enum {
    ACTIVE_JOBS_MAX = 32
};

/* What a job's lines are sent with. */
struct job_terms {
    int64_t number;
    const struct endpoint *endpoint;
    char *owner;
    char *credential; /* A header line, or empty if the lines go with the engines' key. */
    bool has_listed_key;
    struct key_digest key_digest;
    bool has_succeeded; /* In at least one line. */
};

struct round {
    /* From the runner. Results that could not be saved stay in the list. */
    struct list results;
    struct line_query queries[ACTIVE_JOBS_MAX];
    size_t query_count;

    /* From the store. */
    struct list lines;
    bool has_more_lines[ACTIVE_JOBS_MAX]; /* For each query. */
    struct job_terms jobs[ACTIVE_JOBS_MAX];
    size_t job_count;
    bool knows_jobs;
    bool has_more_work;
    bool is_paused;         /* No line may start, because its result could not be saved. */
    bool has_paused_tenant; /* Only its jobs get no more lines. */
    struct problem pause;
    struct buffer progress; /* A JSON object, for the status page. */

    struct upkeep upkeep;
};

static inline bool round_has_pause(const struct round *round)
{
    return round->is_paused || round->has_paused_tenant;
}

/* On the disk thread. */
void round_work(struct round *round, struct store *store);

void job_terms_free(struct job_terms *terms);
