/* The one thread that uses the store. Loops hand it tasks, and it runs them in order. */
#pragma once

#include "base/loop.h"

struct disk_task {
    struct task task;                     /* Its `run` is called on `loop`, after the work. */
    void (*work)(struct disk_task *task); /* On the disk thread. */
    struct loop *loop;
};

/* Starts as all zeros. */
struct disk {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    struct list tasks;
    bool is_open;
};

bool disk_start(struct disk *disk);

/* Any thread. False means that the disk thread has been stopped. */
bool disk_submit(struct disk *disk, struct disk_task *task);

/* Waits for the tasks already submitted, whose loops must still be running. */
void disk_stop(struct disk *disk);
