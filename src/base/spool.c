#include "base/spool.h"

#include "base/buffer.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define QUEUE_BYTES_MAX MIB

struct spool {
    int descriptor;
    spool_dropped *report;
    pthread_t thread;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool is_stopping;
    struct buffer queue;
    size_t dropped;
};

/* Returns the number of lines that could not be written. */
static size_t write_lines(int descriptor, struct slice lines)
{
    while (lines.length > 0) {
        ssize_t written = write(descriptor, lines.data, lines.length);
        if (written < 0 && errno != EINTR)
            break;
        lines = slice_after(lines, (size_t)MAX(written, 0));
    }

    size_t lost = 0;
    for (size_t i = 0; i < lines.length; i++)
        lost += lines.data[i] == '\n';
    return lost;
}

static void *drain(void *context)
{
    /* Lines gather meanwhile, so that under load few of them cost their writer a wake-up. */
    static const struct timespec rest = {.tv_nsec = 1000000};
    struct spool *spool = context;
    bool was_failing = false;

    pthread_mutex_lock(&spool->lock);
    while (!spool->is_stopping || spool->queue.length > 0) {
        if (spool->queue.length == 0) {
            pthread_cond_wait(&spool->changed, &spool->lock);
            continue;
        }
        struct buffer lines = spool->queue;
        size_t dropped = spool->dropped;
        spool->queue = (struct buffer){0};
        spool->dropped = 0;
        pthread_mutex_unlock(&spool->lock);

        /* A file that keeps failing is reported once, since the report may be bound for it too. */
        size_t lost = write_lines(spool->descriptor, buffer_slice(&lines));
        dropped += was_failing ? 0 : lost;
        was_failing = lost > 0;
        if (dropped > 0)
            spool->report(dropped);

        buffer_free(&lines);
        nanosleep(&rest, NULL);
        pthread_mutex_lock(&spool->lock);
    }
    pthread_mutex_unlock(&spool->lock);
    return NULL;
}

struct spool *spool_start(int descriptor, spool_dropped *dropped)
{
    struct spool *spool = malloc(sizeof *spool);
    if (!spool)
        return NULL;
    *spool = (struct spool){
        .descriptor = descriptor,
        .report = dropped,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
    };
    if (pthread_create(&spool->thread, NULL, drain, spool) == 0)
        return spool;
    free(spool);
    return NULL;
}

void spool_add(struct spool *spool, struct slice line)
{
    pthread_mutex_lock(&spool->lock);
    spool->queue.failed = spool->queue.length + line.length > QUEUE_BYTES_MAX;
    buffer_append(&spool->queue, line);
    spool->dropped += spool->queue.failed;
    pthread_cond_signal(&spool->changed);
    pthread_mutex_unlock(&spool->lock);
}

bool spool_stop(struct spool *spool)
{
    if (!spool)
        return true;
    pthread_mutex_lock(&spool->lock);
    spool->is_stopping = true;
    pthread_cond_signal(&spool->changed);
    pthread_mutex_unlock(&spool->lock);

    /* A reader that has stopped reading must not keep the process alive. */
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += 2;
    if (pthread_timedjoin_np(spool->thread, NULL, &deadline) != 0)
        return false;
    free(spool);
    return true;
}
