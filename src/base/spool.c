#include "base/spool.h"

#include "base/buffer.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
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

/* Part of a line would spoil the next line too, and a trace that ends in one cannot be read. */
static void remove_partial_line(int descriptor, struct slice written)
{
    const char *last_end = memrchr(written.data, '\n', written.length);
    off_t partial = slice_end(written) - (last_end ? last_end + 1 : written.data);
    off_t end = lseek(descriptor, 0, SEEK_CUR);

    /* If the file is longer than that, another writer's lines follow. */
    struct stat file;
    if (partial > 0 && fstat(descriptor, &file) == 0 && file.st_size == end &&
        ftruncate(descriptor, end - partial) == 0)
        lseek(descriptor, end - partial, SEEK_SET);
}

/* Returns the number of lines that could not be written. */
static size_t write_lines(int descriptor, struct slice lines)
{
    const char *start = lines.data;
    while (lines.length > 0) {
        ssize_t written = write(descriptor, lines.data, lines.length);
        if (written < 0 && errno != EINTR) {
            remove_partial_line(descriptor, slice_between(start, lines.data));
            break;
        }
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
    size_t unreported = 0;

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

        /*
         * A file that keeps failing is reported when that begins and when it ends, but not in
         * between, since the report may be bound for the same file.
         */
        size_t lost = write_lines(spool->descriptor, buffer_slice(&lines));
        unreported += lost;
        if (!was_failing || lost == 0) {
            dropped += unreported;
            unreported = 0;
        }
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
