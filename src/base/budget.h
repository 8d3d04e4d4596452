/* A limit on bytes that several threads share. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

struct budget {
    _Atomic size_t used;
    size_t limit;            /* A reload may put it below what is in use. */
    _Atomic size_t refusals; /* When this rises, those who hold bytes idly know of the need. */
};

/* Takes the bytes only if no more than `ceiling` are then in use. Taking none never fails. */
static inline bool budget_take_within(struct budget *budget, size_t bytes, size_t ceiling)
{
    if (bytes == 0)
        return true;

    size_t used = atomic_load_explicit(&budget->used, memory_order_relaxed);
    do {
        if (used > ceiling || bytes > ceiling - used) {
            budget->refusals++;
            return false;
        }
    } while (!atomic_compare_exchange_weak(&budget->used, &used, used + bytes));
    return true;
}

static inline bool budget_take(struct budget *budget, size_t bytes)
{
    return budget_take_within(budget, bytes, budget->limit);
}

static inline void budget_return(struct budget *budget, size_t bytes)
{
    atomic_fetch_sub(&budget->used, bytes);
}
