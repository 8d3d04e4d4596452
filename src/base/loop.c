#include "base/loop.h"

#include "base/invariant.h"

#include <math.h>
#include <stdlib.h>

static void run_all(struct list *tasks)
{
    while (!list_is_empty(tasks)) {
        struct task *task = CONTAINER_OF(tasks->next, struct task, link);
        list_remove(&task->link);
        task->run(task);
    }
}

static void run_tasks(uv_async_t *wakeup)
{
    struct loop *loop = CONTAINER_OF(wakeup, struct loop, wakeup);

    struct list batch;
    pthread_mutex_lock(&loop->lock);
    list_append(&loop->tasks, &batch);
    list_remove(&loop->tasks);
    pthread_mutex_unlock(&loop->lock);

    run_all(&batch);
}

void loop_run_deferred(struct loop *loop)
{
    run_all(&loop->deferred);
    loop->deferrals = 0;
}

static void before_waiting(uv_prepare_t *handle)
{
    loop_run_deferred(CONTAINER_OF(handle, struct loop, before_waiting));
}

void loop_defer(struct loop *loop, struct task *task)
{
    if (!list_is_empty(&task->link))
        return;
    list_append(&loop->deferred, &task->link);
    loop->deferrals++;
}

bool loop_init(struct loop *loop)
{
    list_init(&loop->tasks);
    loop->finished = false;
    pthread_mutex_init(&loop->lock, NULL);
    list_init(&loop->deferred);
    list_init(&loop->idle_streams);
    loop->deferrals = 0;
    if (uv_loop_init(&loop->uv) != 0 || uv_async_init(&loop->uv, &loop->wakeup, run_tasks) != 0)
        return false;

    /* It must outlast all that may defer a task, without keeping the loop alive. */
    uv_prepare_init(&loop->uv, &loop->before_waiting);
    uv_prepare_start(&loop->before_waiting, before_waiting);
    uv_unref((uv_handle_t *)&loop->before_waiting);
    return true;
}

void loop_post(struct loop *loop, struct task *task)
{
    /* Waking under the lock keeps the loop from running this task and closing in between. */
    pthread_mutex_lock(&loop->lock);
    list_append(&loop->tasks, &task->link);
    if (!loop->finished)
        uv_async_send(&loop->wakeup);
    pthread_mutex_unlock(&loop->lock);
}

void loop_withdraw(struct loop *loop, struct task *task)
{
    pthread_mutex_lock(&loop->lock);
    list_remove(&task->link);
    pthread_mutex_unlock(&loop->lock);
}

struct call {
    struct task task;
    bool (*function)(void *context);
    void *context;
    bool result;
    uv_sem_t done;
};

static void run_call(struct task *task)
{
    struct call *call = CONTAINER_OF(task, struct call, task);
    call->result = call->function(call->context);
    uv_sem_post(&call->done);
}

bool loop_call(struct loop *loop, bool (*function)(void *context), void *context)
{
    struct call call = {.task.run = run_call, .function = function, .context = context};
    INVARIANT(uv_sem_init(&call.done, 0) == 0);
    loop_post(loop, &call.task);
    uv_sem_wait(&call.done);
    uv_sem_destroy(&call.done);
    return call.result;
}

static void free_data(uv_work_t *work)
{
    free(work->data);
}

static void free_work(uv_work_t *work, int status)
{
    (void)status;
    free(work);
}

static bool free_on_helper(struct loop *loop, void *data)
{
    uv_work_t *work = malloc(sizeof *work);
    if (!work)
        return false;
    work->data = data;
    uv_queue_work(&loop->uv, work, free_data, free_work);
    return true;
}

void loop_start_helpers(struct loop *loop)
{
    free_on_helper(loop, NULL);
}

void loop_discard(struct loop *loop, struct buffer *buffer)
{
    if (buffer->capacity > 8 * MIB && free_on_helper(loop, buffer->data))
        buffer->data = NULL;
    buffer_free(buffer);
}

void loop_run(struct loop *loop)
{
    uv_run(&loop->uv, UV_RUN_DEFAULT);
    uv_close((uv_handle_t *)&loop->before_waiting, NULL);
    uv_run(&loop->uv, UV_RUN_DEFAULT);
    INVARIANT(uv_loop_close(&loop->uv) == 0);
}

void loop_finish(struct loop *loop)
{
    pthread_mutex_lock(&loop->lock);
    loop->finished = true;
    pthread_mutex_unlock(&loop->lock);

    run_tasks(&loop->wakeup);
    uv_close((uv_handle_t *)&loop->wakeup, NULL);
}

/*
 * Deadlines move on every event and are seldom reached. So moving one only changes `due_ms`; the
 * libuv timer is left to fire early, and is then started again for what remains.
 */
struct alarm {
    uv_timer_t uv;
    uint64_t due_ms;
    uint64_t armed_ms;
    void (*ring)(void *owner);
    void *owner;
};

#define NEVER UINT64_MAX

static void on_timer(uv_timer_t *uv);

static void arm(struct alarm *alarm)
{
    /* Not zero: libuv would run a timer that keeps doing that without ever polling. */
    uint64_t now_ms = uv_now(alarm->uv.loop);
    alarm->armed_ms = alarm->due_ms;
    uv_timer_start(&alarm->uv, on_timer, MAX(alarm->due_ms - now_ms, 1), 0);
}

static void on_timer(uv_timer_t *uv)
{
    struct alarm *alarm = CONTAINER_OF(uv, struct alarm, uv);
    alarm->armed_ms = NEVER;
    if (alarm->due_ms <= uv_now(uv->loop)) {
        alarm->due_ms = NEVER;
        alarm->ring(alarm->owner);
    } else if (alarm->due_ms != NEVER) {
        arm(alarm);
    }
}

struct alarm *alarm_create(struct loop *loop, void (*ring)(void *owner), void *owner)
{
    struct alarm *alarm = malloc(sizeof *alarm);
    if (!alarm)
        return NULL;
    *alarm = (struct alarm){.due_ms = NEVER, .armed_ms = NEVER, .ring = ring, .owner = owner};
    uv_timer_init(&loop->uv, &alarm->uv);
    return alarm;
}

void alarm_set(struct alarm *alarm, double delay_s)
{
    alarm->due_ms = uv_now(alarm->uv.loop) + (uint64_t)ceil(MAX(delay_s, 0) * 1000);
    if (alarm->due_ms < alarm->armed_ms)
        arm(alarm);
}

void alarm_clear(struct alarm *alarm)
{
    alarm->due_ms = NEVER;
}

static void free_alarm(uv_handle_t *handle)
{
    free(CONTAINER_OF(handle, struct alarm, uv));
}

void alarm_destroy(struct alarm *alarm)
{
    if (alarm)
        uv_close((uv_handle_t *)&alarm->uv, free_alarm);
}
