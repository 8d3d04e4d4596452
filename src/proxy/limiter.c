#include "proxy/limiter.h"

#include "base/clock.h"

void limiter_set(struct limiter *limiter, const struct options *options)
{
    limiter->burst = options->requests_burst;
    if (limiter->rate == 0)
        limiter->tokens = limiter->burst;
    limiter->rate = options->requests_per_s;
    limiter->slots.limit = (size_t)options->requests_max;
}

void limiter_init(struct limiter *limiter, const struct options *options)
{
    *limiter = (struct limiter){.lock = PTHREAD_MUTEX_INITIALIZER};
    limiter_set(limiter, options);
}

static bool take_token(struct limiter *limiter)
{
    pthread_mutex_lock(&limiter->lock);
    double now_s = clock_now_s();
    double earned = (now_s - limiter->filled_s) * limiter->rate;
    limiter->tokens = MIN(limiter->tokens + earned, limiter->burst);
    limiter->filled_s = now_s;

    bool granted = limiter->tokens >= 1;
    limiter->tokens -= granted;
    pthread_mutex_unlock(&limiter->lock);
    return granted;
}

bool limiter_enter(struct limiter *limiter)
{
    if (!budget_take(&limiter->slots, 1))
        return false;
    if (limiter->rate == 0 || take_token(limiter))
        return true;
    limiter_leave(limiter);
    return false;
}

bool limiter_enter_again(struct limiter *limiter)
{
    return budget_take(&limiter->slots, 1);
}

void limiter_leave(struct limiter *limiter)
{
    budget_return(&limiter->slots, 1);
}
