#pragma once

#include <time.h>

static inline double clock_read_s(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* Seconds on a clock that never goes back. */
static inline double clock_now_s(void)
{
    return clock_read_s(CLOCK_MONOTONIC);
}

static inline double clock_unix_s(void)
{
    return clock_read_s(CLOCK_REALTIME);
}
