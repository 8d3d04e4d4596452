/* What a serving process asks of, and learns from, the operating system. */
#pragma once

#include "base/loop.h"
#include "config/options.h"

/* CPUs that this process may use, by its affinity and its container's quota. */
size_t process_cpu_count(void);

/* The main thread's loop, which runs until a signal or process_exit. */
struct process {
    struct loop loop;
    uv_signal_t signals[2];
    struct task ending;
    bool is_ending;
    void (*stop)(struct process *process); /* Must close all else that is on the loop. */
    int status;
};

/* Also starts the log. */
void process_init(struct process *process, const struct options *options,
                  void (*stop)(struct process *process));

/* Stops on the loop's next turn. A `problem` is logged, and makes the exit status 1. */
void process_exit(struct process *process, const struct problem *problem);

/* Returns the exit status. */
int process_run(struct process *process);
