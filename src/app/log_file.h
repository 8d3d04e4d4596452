/* --log-dir: a copy of the log, in a file for each day by UTC. Belongs to one loop. */
#pragma once

#include "base/loop.h"
#include "base/problem.h"

/* Starts as all zeros. */
struct log_file {
    const char *folder;
    struct alarm *alarm;
    int descriptor;
};

/* Borrows `folder`, and makes it if need be. Call log_file_stop whatever the result. */
bool log_file_start(struct log_file *file, struct loop *loop, const char *folder,
                    struct problem *problem);

/* The file stays open for the last lines. */
void log_file_stop(struct log_file *file);
