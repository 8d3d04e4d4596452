/*
 * One line for each message, on standard error. Any thread may log, and none waits: a writer thread
 * drains a bounded queue, and counts what did not fit. Control characters are escaped.
 */
#pragma once

#include "base/macros.h"

#include <stdbool.h>

enum log_level {
    LOG_DEBUG,
    LOG_INFO,
    LOG_WARNING,
    LOG_ERROR,
    LOG_CRITICAL,
};

enum log_format {
    LOG_TEXT,
    LOG_JSON,
};

/* Outside these two calls, messages are written at once. */
void log_start(enum log_level level, enum log_format format);
void log_stop(void);

/* At most once, after log_start. Borrows the descriptor until log_stop. */
bool log_copy_to(int descriptor);

void log_set_level(enum log_level level);
struct timestamp {
    char text[40];
};

/* The present, in UTC to the millisecond. */
struct timestamp log_timestamp(void);

bool log_wants(enum log_level level);
void log_write(enum log_level level, const char *format, ...) PRINTF_LIKE(2);

#define LOG_AT(level, ...) (log_wants(level) ? log_write(level, __VA_ARGS__) : (void)0)
#define log_debug(...) LOG_AT(LOG_DEBUG, __VA_ARGS__)
#define log_info(...) LOG_AT(LOG_INFO, __VA_ARGS__)
#define log_warning(...) LOG_AT(LOG_WARNING, __VA_ARGS__)
#define log_error(...) LOG_AT(LOG_ERROR, __VA_ARGS__)
