/* What a serving process asks of the operating system. */
#pragma once

#include "app/log_file.h"
#include "base/log.h"
#include "config/options.h"

/* The main thread's loop, which runs until a signal or process_exit. */
struct process {
    struct loop loop;
    uv_signal_t signals[3];
    struct log_file log_file;
    struct task ending;
    bool is_ending;
    void (*stop)(struct process *process);  /* Must close all else that is on the loop. */
    void (*drain)(struct process *process); /* NULL if SIGTERM is to stop it at once. */
    void (*reload)(struct process *process);
    int status;
};

/* Also starts the log. False means that the process is ending, and only process_run is left. */
bool process_init(struct process *process, const struct options *options,
                  void (*stop)(struct process *process));

enum log_level process_log_level(const struct options *options);

/* Leaves out those that `earlier`, which may be NULL, had too. */
void process_log_notices(const struct options *options, const struct options *earlier);

/* The first SIGTERM is to call `drain`, which leads to process_exit; and SIGHUP, `reload`. */
void process_handle_signals(struct process *process, void (*drain)(struct process *process),
                            void (*reload)(struct process *process));

/* Stops on the loop's next turn. A `problem` is logged, and makes the exit status 1. */
void process_exit(struct process *process, const struct problem *problem);

/* Returns the exit status. */
int process_run(struct process *process);
