/* Keeps retries to a share of all requests, so that they cannot deepen an overload. Any thread. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct retry_budget {
    double share;
    _Atomic uint64_t requests; /* Since the last retry. */
    pthread_mutex_t lock;
    double balance;
    double balanced_s;
};

void retry_budget_init(struct retry_budget *budget, double share);

static inline void retry_budget_earn(struct retry_budget *budget)
{
    atomic_fetch_add_explicit(&budget->requests, 1, memory_order_relaxed);
}

/*
 * A retry that an engine's fault made necessary may overdraw the budget, so that bad requests,
 * which fail everywhere, cannot use up the retries of good ones.
 */
bool retry_budget_take(struct retry_budget *budget, bool may_overdraw, double now_s);

/* Undoes the overdraft of one retry, whose request has turned out to be at fault after all. */
void retry_budget_forgive(struct retry_budget *budget);
