/*
 * A job's lines in the store. A line has a row until its result is saved.
 *
 * A result is appended to the job's output or error file, and the file is synced. One transaction
 * then removes the line's row and records the file's new length. So after a crash either the line
 * is done and its result lies within that length, or the line runs again and overwrites what lies
 * beyond. A result for a line that has no row is dropped.
 */
#pragma once

#include "batch/line.h"
#include "batch/store.h"

struct line_query {
    int64_t job;
    int64_t after_position;
    size_t count_max;
    size_t bytes_max;    /* The last line may go beyond this. */
    bool is_for_closing; /* So no bodies are read, and lines that are not yet due count too. */
};

/* Appends lines to the list. False means that the job has no more to give for now. */
bool lines_load(struct store *store, const struct line_query *query, struct list *lines);

/* Saves all of the results, or none. A postponed line goes to the end of its job. */
void lines_save(struct store *store, const struct list *lines);
