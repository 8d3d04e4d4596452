#include "tenants/quota.h"

#include "base/macros.h"

#include <math.h>

static const double minute_s = 60;
static const double day_s = 86400;

/* A replica spends this share of a limit unconfirmed, so five together exceed it by a tenth. */
static const double unconfirmed_share = 0.02;

/* A job leaves the rest of a burst, and of the open requests, to requests that somebody awaits. */
static const double batch_share = 0.5;

/* Totals that the store gave this long before a request came are still good for that request. */
static const double fresh_s = 0.05;

const char *limit_name(enum limit limit)
{
    static const char *const names[] = {"requests_per_minute", "tokens_per_minute",
                                        "tokens_per_day", "max_concurrent_requests"};
    return names[limit];
}

bool limits_are_set(const struct limits *limits)
{
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
        if (limits->of[limit] > 0)
            return true;
    }
    return false;
}

static bool is_same_day(double one_unix_s, double other_unix_s)
{
    return floor(one_unix_s / day_s) == floor(other_unix_s / day_s);
}

void quota_advance(struct quota *quota, const struct limits *limits, double unix_s)
{
    double minutes = MAX(unix_s - quota->updated_unix_s, 0) / minute_s;
    for (enum limit limit = 0; limit <= LIMIT_TOKENS_PER_MINUTE; limit++) {
        double *used = &quota->used.of[limit];
        *used = limits->of[limit] > 0 ? MAX(*used - minutes * (double)limits->of[limit], 0) : 0;

        /* What has drained away during an outage of the store is not charged again after it. */
        quota->untold.of[limit] = MIN(quota->untold.of[limit], ceil(*used));
    }
    if (!is_same_day(unix_s, quota->updated_unix_s))
        quota->used.of[LIMIT_TOKENS_PER_DAY] = quota->untold.of[LIMIT_TOKENS_PER_DAY] = 0;
    quota->updated_unix_s = unix_s;
}

static double time_to_regain_s(const struct quota *quota, const struct limits *limits,
                               enum limit limit, double amount)
{
    if (limit == LIMIT_TOKENS_PER_DAY)
        return day_s - fmod(quota->updated_unix_s, day_s);
    return limit == LIMIT_CONCURRENT_REQUESTS ? 1 : amount / (double)limits->of[limit] * minute_s;
}

double quota_reset_s(const struct quota *quota, const struct limits *limits, enum limit limit)
{
    return time_to_regain_s(quota, limits, limit, quota->used.of[limit]);
}

struct quota_refusal quota_judge(const struct quota *quota, const struct limits *limits,
                                 const struct reservation *reservation)
{
    double tokens = reservation->runs_no_model ? 0 : MAX(reservation->prompt_tokens, 1);
    struct spending needed = {{1, tokens, tokens, 1}};
    struct quota_refusal refusal = {LIMIT_COUNT};
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
        bool is_partial = reservation->is_batch && limit != LIMIT_TOKENS_PER_DAY;
        double most = (double)limits->of[limit] * (is_partial ? batch_share : 1);
        double excess = quota->used.of[limit] + MIN(needed.of[limit], most) - most;
        bool is_exceeded = most > 0 && needed.of[limit] > 0 && excess > 0;
        double wait_s = is_exceeded ? time_to_regain_s(quota, limits, limit, excess) : 0;
        if (wait_s > refusal.retry_after_s)
            refusal = (struct quota_refusal){limit, wait_s};
    }
    return refusal;
}

static void spend(struct quota *quota, struct spending change)
{
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
        quota->used.of[limit] = MAX(quota->used.of[limit] + change.of[limit], 0);
        quota->untold.of[limit] += change.of[limit];
    }
    quota->open_requests += (int64_t)change.of[LIMIT_CONCURRENT_REQUESTS];
}

static double reserved_tokens(const struct reservation *reservation)
{
    return (double)reservation->prompt_tokens + reservation->output_tokens;
}

void quota_reserve(struct quota *quota, const struct reservation *reservation)
{
    double tokens = reserved_tokens(reservation);
    spend(quota, (struct spending){{1, tokens, tokens, 1}});
}

void quota_settle(struct quota *quota, const struct reservation *reservation, double tokens)
{
    double more = tokens - reserved_tokens(reservation);
    bool was_today = is_same_day(reservation->arrived_unix_s, quota->updated_unix_s);
    spend(quota, (struct spending){{0, more, was_today ? more : MAX(more, 0), -1}});
}

void quota_spend_tokens(struct quota *quota, double tokens)
{
    spend(quota, (struct spending){{0, tokens, tokens, 0}});
}

bool quota_is_in_doubt(const struct quota *quota, const struct limits *limits,
                       const struct reservation *reservation)
{
    /* Of a refusal's causes, only other replicas' open requests can end at any moment. */
    enum limit exceeded = quota_judge(quota, limits, reservation).limit;
    bool is_refused_for_others = exceeded == LIMIT_CONCURRENT_REQUESTS && !reservation->is_batch &&
                                 quota->open_requests < limits->of[LIMIT_CONCURRENT_REQUESTS];
    double age_s = reservation->arrived_unix_s - quota->confirmed_unix_s;
    if (age_s > (is_refused_for_others ? 0 : fresh_s))
        return true;

    for (enum limit limit = 0; limit < LIMIT_COUNT && exceeded == LIMIT_COUNT; limit++) {
        double unknown = quota->untold.of[limit] + quota->unconfirmed.of[limit];
        if (limits->of[limit] > 0 && unknown >= unconfirmed_share * (double)limits->of[limit])
            return true;
    }
    return false;
}

void quota_begin_telling(struct quota *quota)
{
    quota->unconfirmed = quota->untold;
    quota->untold = (struct spending){0};
}

void quota_confirm(struct quota *quota, struct spending totals)
{
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
        quota->used.of[limit] = MAX(totals.of[limit] + quota->untold.of[limit], 0);
    quota->unconfirmed = (struct spending){0};
    quota->confirmed_unix_s = quota->updated_unix_s;
}
