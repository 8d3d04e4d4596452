/* The router's own limits on requests at once and on requests a second. Any thread may call. */
#pragma once

#include "base/budget.h"
#include "config/options.h"

#include <pthread.h>

struct limiter {
    struct budget slots;
    double rate; /* Zero means none. */
    double burst;

    pthread_mutex_t lock;
    double tokens;
    double filled_s;
};

void limiter_init(struct limiter *limiter, const struct options *options);

/* Keeps what is in use. No other thread may be calling. */
void limiter_set(struct limiter *limiter, const struct options *options);

bool limiter_enter(struct limiter *limiter);

/* For a request that has left for a while. The rate limit has already counted it. */
bool limiter_enter_again(struct limiter *limiter);

void limiter_leave(struct limiter *limiter);
