/*
 * What happens to jobs and files in the store, other than the running of lines:
 *
 *     validating -> in_progress -> completed
 *         |              +-------> finalizing -> expired
 *         |              +-------> cancelling -> cancelled
 *         +-> failed, or cancelling
 *
 * Each step is small, so that results and API calls never wait long for the disk thread.
 */
#pragma once

#include "batch/input_file.h"
#include "batch/store.h"

/* One job is validated at a time. After a restart its validation begins again. */
struct upkeep {
    int64_t job;
    int64_t read_bytes;
    struct input_file input;
};

/* Returns whether another step is due at once. */
bool upkeep_step(struct upkeep *upkeep, struct store *store);

/* Removes some of what has expired. Returns whether there may be more. */
bool upkeep_remove_expired(struct store *store);

/* Fails the jobs whose files someone has removed from the folder, or cut short. */
void upkeep_fail_damaged_jobs(struct store *store);
