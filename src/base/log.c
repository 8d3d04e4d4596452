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
    /* Working out the date is most of a line's cost, so each thread does it once a second. */
    static _Thread_local struct {
        time_t second;
        size_t length;
        struct timestamp stamp;
    } latest;

    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    if (latest.length == 0 || now.tv_sec != latest.second) {
        struct tm parts;
        latest.second = now.tv_sec;
        latest.length = strftime(latest.stamp.text, sizeof latest.stamp.text, "%FT%T.000Z",
                                 gmtime_r(&now.tv_sec, &parts));
    }

    struct timestamp stamp = latest.stamp;
    size_t digit = latest.length - sizeof "Z";
    for (long rest = now.tv_nsec / 1000000; rest > 0; rest /= 10)
        stamp.text[digit--] = (char)('0' + rest % 10);
    return stamp;
}

static void append_escaped(struct buffer *line, const char *text)
{
    static const char controls[] = "\1\2\3\4\5\6\a\b\t\n\v\f\r\16\17\20\21\22\23\24\25\26\27"
                                   "\30\31\32\33\34\35\36\37\177";
    while (*text) {
        size_t plain = strcspn(text, controls);
        buffer_append(line, (struct slice){text, plain});
        text += plain;
        if (*text)
            buffer_printf(line, "\\x%02x", (unsigned)*text++);
    }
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

    buffer_append_byte(line, '[');
    buffer_append_text(line, now.text);
    buffer_append_text(line, "] ");
    buffer_append_text(line, names[level]);
    buffer_append_text(line, ": ");
    append_escaped(line, message);
    buffer_append_byte(line, '\n');
}

static void report_dropped(size_t count)
{
    log_warning("dropped %zu log lines: standard error is not being read, or memory ran out",
                count);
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
