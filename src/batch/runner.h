/*
 * Runs the jobs' lines as requests, on one worker's loop. runner.c chooses which line starts when,
 * and line_client.c is the client of each line's request.
 */
#pragma once

#include "batch/disk.h"
#include "batch/job_key.h"

struct active_job {
    struct list link;
    struct runner *runner;
    struct job_terms terms;
    struct job_key key;

    struct list ready;   /* Lines that have been read from the store. */
    struct list started; /* Lines that have a request. */
    size_t ready_count;
    size_t started_count;
    size_t unsent_count; /* Started lines that wait in the scheduler. */
    size_t bytes;        /* Of the ready and the started lines. */

    int64_t last_position; /* Of the lines read so far. */
    bool has_more_lines;
    bool is_unheld; /* The scheduler cannot hold its lines back, so the runner limits them. */
    double resume_s;
};

/* Set the first group, and leave the rest zero. */
struct runner {
    struct store *store;
    struct disk *disk;
    struct proxy *proxy;
    _Atomic bool has_news; /* Any thread sets this after it has created or cancelled a job. */

    struct list jobs;
    size_t job_count;
    struct share share; /* Of lines that have no tenant. */
    struct list results;
    size_t result_bytes;

    struct round round;
    struct disk_task trip;
    bool is_round_away;
    size_t away_bytes; /* Of the results in the round. */
    double last_round_s;
    bool is_paused;
    bool has_logged_pause;
    bool is_stopped;

    struct alarm *tick;
    struct task advance;

    pthread_mutex_t progress_lock;
    struct buffer progress;
};

void runner_init(struct runner *runner);

/* These two are for loop_call. Stopping abandons the lines in flight, which run again later. */
bool runner_start(void *runner);
bool runner_stop(void *runner);

/* Once the loop and the disk thread have ended. Saves the last results. */
void runner_free(struct runner *runner);

/* For a started line that has stopped waiting, and for one that has ended. */
void runner_note_sent(struct line *line);
void runner_take_result(struct line *line);

/* Makes the line's request, which may end at once. */
void line_start(struct line *line, bool is_key_refused);
