#include "base/log.h"

#include "base/json.h"
#include "base/spool.h"

#include <stdatomic.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum {
    MESSAGE_BYTES_MAX = 2048
};

static _Atomic enum log_level threshold = LOG_INFO;
static enum log_format line_format = LOG_TEXT;

static struct spool *_Atomic spool;
static struct spool *_Atomic copy;

struct timestamp log_timestamp(void)
{
    struct timespec now;
    struct tm parts;
    struct timestamp stamp;
    clock_gettime(CLOCK_REALTIME, &now);
    size_t length = strftime(stamp.text, sizeof stamp.text, "%FT%T", gmtime_r(&now.tv_sec, &parts));
    snprintf(stamp.text + length, sizeof stamp.text - length, ".%03ldZ", now.tv_nsec / 1000000);
    return stamp;
}

static void format_line(struct buffer *line, enum log_level level, const char *message)
{
    static const char *const names[] = {"DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"};

    struct timestamp now = log_timestamp();
    if (line_format == LOG_JSON) {
        buffer_printf(line, "{\"timestamp\":\"%s\",\"level\":\"%s\",", now.text, names[level]);
        buffer_append_text(line, "\"logger\":\"kvroute\",\"message\":");
        json_write_string(line, slice_of(message));
        buffer_append_text(line, "}\n");
        return;
    }

    buffer_printf(line, "[%s] %s: ", now.text, names[level]);
    for (const char *at = message; *at; at++) {
        if ((unsigned char)*at < 0x20 || *at == 0x7f)
            buffer_printf(line, "\\x%02x", (unsigned)*at);
        else
            buffer_append_byte(line, *at);
    }
    buffer_append_byte(line, '\n');
}

static void report_dropped(size_t count)
{
    log_warning("dropped %zu log lines: standard error is not being read", count);
}

void log_start(enum log_level level, enum log_format format)
{
    threshold = level;
    line_format = format;
    spool = spool_start(STDERR_FILENO, report_dropped);
}

static void report_not_copied(size_t count)
{
    log_warning("%zu log lines could not be written to the log file", count);
}

bool log_copy_to(int descriptor)
{
    copy = spool_start(descriptor, report_not_copied);
    return copy != NULL;
}

void log_set_level(enum log_level level)
{
    threshold = level;
}

void log_stop(void)
{
    spool_stop(atomic_exchange(&copy, NULL));
    spool_stop(atomic_exchange(&spool, NULL));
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

    struct spool *open = spool;
    if (open && !line.failed)
        spool_add(open, buffer_slice(&line));
    else if (!line.failed)
        fwrite(line.data, 1, line.length, stderr);

    open = copy;
    if (open && !line.failed)
        spool_add(open, buffer_slice(&line));
    buffer_free(&line);
}
