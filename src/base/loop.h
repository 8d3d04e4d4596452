/* An event loop, a way to hand it work from other threads, and its alarms. */
#pragma once

#include "base/buffer.h"
#include "base/list.h"

#include <pthread.h>
#include <uv.h>

/* Embedded in whatever it acts on, so that posting cannot fail. */
struct task {
    struct list link;
    void (*run)(struct task *task);
};

struct loop {
    uv_loop_t uv;
    uv_async_t wakeup;
    pthread_mutex_t lock;
    struct list tasks;
    bool finished;

    uv_prepare_t before_waiting;
    struct list deferred;
    size_t deferrals; /* Since that was last run. */

    struct list idle_streams; /* Kept by net/stream.c, with the longest idle first. */
};

bool loop_init(struct loop *loop);

/* When this turn of the loop began, to the millisecond. Alarms go by this clock. */
static inline double loop_now_s(const struct loop *loop)
{
    return (double)uv_now(&loop->uv) / 1000;
}

/* Any thread. Tasks run on the loop in the order posted, unless it has finished. */
void loop_post(struct loop *loop, struct task *task);

/* On the loop's thread: takes back a task that has been posted and has not yet run. */
void loop_withdraw(struct loop *loop, struct task *task);

/*
 * On the loop's thread: runs the task before the loop next waits. Its link must have been set up,
 * and list_remove takes it back. A task that is deferred already keeps its place.
 */
void loop_defer(struct loop *loop, struct task *task);
void loop_run_deferred(struct loop *loop);

/* libuv would start them on first use, and abort if memory had run out by then. */
void loop_start_helpers(struct loop *loop);

/* As buffer_free, but a large one goes to a helper thread: 10 MiB take a millisecond to unmap. */
void loop_discard(struct loop *loop, struct buffer *buffer);

/* From another thread: runs `function` on the loop, and waits for its result. */
bool loop_call(struct loop *loop, bool (*function)(void *context), void *context);

/* Runs until loop_finish has been called and all that uses the loop has closed, then frees it. */
void loop_run(struct loop *loop);

/* On the loop's thread. Runs the tasks still waiting. */
void loop_finish(struct loop *loop);

/* Belongs to its loop's thread. NULL means out of memory. */
struct alarm;
struct alarm *alarm_create(struct loop *loop, void (*ring)(void *owner), void *owner);

/* Rings once, on a later turn of the loop. Replaces the last setting, and is cheap to push back. */
void alarm_set(struct alarm *alarm, double delay_s);
void alarm_clear(struct alarm *alarm);
void alarm_destroy(struct alarm *alarm); /* Accepts NULL. */
