#include "base/log.h"

#include "base/json.h"

#include <pthread.h>
#include <stdio.h>
#include <time.h>

#define QUEUE_BYTES_MAX MIB
enum {
    MESSAGE_BYTES_MAX = 2048
};

static enum log_level threshold = LOG_INFO;
static enum log_format line_format = LOG_TEXT;

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    pthread_t thread;
    bool running;
    struct buffer queue;
    size_t dropped;
} writer = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

static void format_line(struct buffer *line, enum log_level level, const char *message)
{
    static const char *const names[] = {"DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"};

    struct timespec now;
    struct tm parts;
    char date[32];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(date, sizeof date, "%FT%T", gmtime_r(&now.tv_sec, &parts));
    long milliseconds = now.tv_nsec / 1000000;

    if (line_format == LOG_JSON) {
        buffer_printf(line, "{\"timestamp\":\"%s.%03ldZ\",\"level\":\"%s\",", date, milliseconds,
                      names[level]);
        buffer_append_text(line, "\"logger\":\"kvroute\",\"message\":");
        json_write_string(line, slice_of(message));
        buffer_append_text(line, "}\n");
        return;
    }

    buffer_printf(line, "[%s.%03ldZ] %s: ", date, milliseconds, names[level]);
    for (const char *at = message; *at; at++) {
        if ((unsigned char)*at < 0x20 || *at == 0x7f)
            buffer_printf(line, "\\x%02x", (unsigned)*at);
        else
            buffer_append_byte(line, *at);
    }
    buffer_append_byte(line, '\n');
}

static void write_and_free(struct buffer *lines)
{
    fwrite(buffer_slice(lines).data, 1, lines->length, stderr);
    buffer_free(lines);
}

static void *drain_queue(void *unused)
{
    (void)unused;
    pthread_mutex_lock(&writer.lock);
    while (writer.running || writer.queue.length > 0) {
        if (writer.queue.length == 0) {
            pthread_cond_wait(&writer.changed, &writer.lock);
            continue;
        }
        struct buffer lines = writer.queue;
        size_t dropped = writer.dropped;
        writer.queue = (struct buffer){0};
        writer.dropped = 0;
        pthread_mutex_unlock(&writer.lock);

        write_and_free(&lines);
        if (dropped > 0)
            log_warning("dropped %zu log lines: standard error is not being read", dropped);
        pthread_mutex_lock(&writer.lock);
    }
    pthread_mutex_unlock(&writer.lock);
    return NULL;
}

void log_start(enum log_level level, enum log_format format)
{
    threshold = level;
    line_format = format;
    pthread_mutex_lock(&writer.lock);
    writer.running = pthread_create(&writer.thread, NULL, drain_queue, NULL) == 0;
    pthread_mutex_unlock(&writer.lock);
}

void log_stop(void)
{
    pthread_mutex_lock(&writer.lock);
    bool was_running = writer.running;
    writer.running = false;
    pthread_cond_signal(&writer.changed);
    pthread_mutex_unlock(&writer.lock);

    /* A reader that has stopped reading must not keep the process alive. */
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += 2;
    if (was_running)
        pthread_timedjoin_np(writer.thread, NULL, &deadline);
}

bool log_wants(enum log_level level)
{
    return level >= threshold;
}

void log_write(enum log_level level, const char *format, ...)
{
    char message[MESSAGE_BYTES_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    struct buffer line = {0};
    format_line(&line, level, message);

    pthread_mutex_lock(&writer.lock);
    if (!writer.running) {
        write_and_free(&line);
    } else if (line.failed || writer.queue.length + line.length > QUEUE_BYTES_MAX) {
        writer.dropped++;
    } else {
        writer.queue.failed = false;
        buffer_append(&writer.queue, buffer_slice(&line));
        pthread_cond_signal(&writer.changed);
    }
    pthread_mutex_unlock(&writer.lock);
    buffer_free(&line);
}
