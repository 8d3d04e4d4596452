#include "proxy/retry_budget.h"

#include "base/macros.h"

/* What can be saved up: enough for all that was waiting on one engine when it died. */
static const double balance_max = 256;

/* So that a quiet fleet can still retry. */
static const double income_per_s = 5;

void retry_budget_init(struct retry_budget *budget, double share)
{
    *budget = (struct retry_budget){.share = share, .balance = balance_max};
    pthread_mutex_init(&budget->lock, NULL);
}

bool retry_budget_take(struct retry_budget *budget, bool may_overdraw, double now_s)
{
    pthread_mutex_lock(&budget->lock);
    double earned = budget->share * (double)atomic_exchange(&budget->requests, 0) +
                    income_per_s * MAX(now_s - budget->balanced_s, 0);
    budget->balance = MIN(budget->balance + earned, balance_max);
    budget->balanced_s = now_s;

    bool granted = budget->balance + (may_overdraw ? balance_max : 0) >= 1;
    budget->balance -= granted;
    pthread_mutex_unlock(&budget->lock);
    return granted;
}

void retry_budget_forgive(struct retry_budget *budget)
{
    pthread_mutex_lock(&budget->lock);
    if (budget->balance < 0)
        budget->balance++;
    pthread_mutex_unlock(&budget->lock);
}
