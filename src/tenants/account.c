#include "tenants/account.h"

#include "base/clock.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum admission account_reserve(struct tenants *tenants, struct tenant *tenant,
                               const struct reservation *reservation, struct quota_refusal *refusal)
{
    const struct limits *limits = &tenant->settings->limits;
    bool is_shared = limits_are_set(limits) && tenants->changes.is_heard;
    bool may_ask = is_shared && !changes_are_stalled(&tenants->changes);

    struct quota *quota = tenant_lock_quota(tenant);
    if (!may_ask) /* Other replicas' requests would be counted long after they had ended. */
        quota->used.of[LIMIT_CONCURRENT_REQUESTS] = (double)quota->open_requests;
    *refusal = quota_judge(quota, limits, reservation);
    enum admission admission =
        refusal->limit == LIMIT_COUNT ? ADMISSION_GRANTED : ADMISSION_REFUSED;
    if (may_ask && quota_is_in_doubt(quota, limits, reservation))
        admission = ADMISSION_IN_DOUBT;
    else if (admission == ADMISSION_GRANTED)
        quota_reserve(quota, reservation);
    else if (!reservation->is_batch)
        tenant->refusals[refusal->limit]++;
    tenant_unlock(tenant);

    if (is_shared && admission != ADMISSION_REFUSED)
        changes_add(&tenants->changes, tenant);
    return admission;
}

/* NULL means out of memory. */
static struct model_usage *find_usage(struct tenant *tenant, const char *model)
{
    struct model_usage **place = &tenant->usage;
    for (size_t count = 1; *place; place = &(*place)->next, count++) {
        if (strcmp((*place)->model, model) == 0 || count > TENANT_MODELS_MAX)
            return *place;
        if (count == TENANT_MODELS_MAX)
            model = "other";
    }

    size_t bytes = strlen(model) + 1;
    *place = calloc(1, sizeof **place + bytes);
    if (*place)
        memcpy((*place)->model, model, bytes);
    return *place;
}

static uint64_t tokens_of(struct charge charge)
{
    return (uint64_t)charge.prompt_tokens + charge.output_tokens;
}

/* Needs the tenant's lock. */
static void count_usage(struct tenant *tenant, const char *model, struct charge charge,
                        unsigned requests)
{
    struct model_usage *usage = find_usage(tenant, model);
    if (!usage)
        return;
    usage->counts[TALLY_REQUESTS] += requests;
    usage->counts[TALLY_PROMPT_TOKENS] += charge.prompt_tokens;
    usage->counts[TALLY_CACHED_TOKENS] += charge.cached_tokens;
    usage->counts[TALLY_OUTPUT_TOKENS] += charge.output_tokens;
    usage->counts[TALLY_ESTIMATED_TOKENS] += charge.is_estimate ? tokens_of(charge) : 0;
}

static void tell_replicas(struct tenants *tenants, struct tenant *tenant)
{
    if (tenants->changes.is_heard && limits_are_set(&tenant->settings->limits))
        changes_add(&tenants->changes, tenant);
}

void account_settle(struct tenants *tenants, struct tenant *tenant,
                    const struct reservation *reservation, const char *model, struct charge charge)
{
    quota_settle(tenant_lock_quota(tenant), reservation, (double)tokens_of(charge));
    count_usage(tenant, model, charge, 1);
    tenant_unlock(tenant);
    tell_replicas(tenants, tenant);
}

void account_charge(struct tenants *tenants, struct tenant *tenant, const char *model,
                    struct charge charge)
{
    quota_spend_tokens(tenant_lock_quota(tenant), (double)tokens_of(charge));
    count_usage(tenant, model, charge, 0);
    tenant_unlock(tenant);
    tell_replicas(tenants, tenant);
}

static double remaining(const struct quota *quota, const struct limits *limits, enum limit limit)
{
    double most = (double)limits->of[limit];
    return most > 0 ? floor(MAX(most - quota->used.of[limit], 0)) : (double)INFINITY;
}

static void write_limit(const struct quota *quota, const struct limits *limits, enum limit limit,
                        const char *unit, struct buffer *headers)
{
    if (limits->of[limit] == 0)
        return;
    uint64_t reset_s = (uint64_t)ceil(quota_reset_s(quota, limits, limit));
    buffer_printf(headers,
                  "x-ratelimit-limit-%s: %" PRId64 "\r\nx-ratelimit-remaining-%s: %" PRIu64
                  "\r\nx-ratelimit-reset-%s: %" PRIu64 "s\r\n",
                  unit, limits->of[limit], unit, (uint64_t)remaining(quota, limits, limit), unit,
                  reset_s);
}

void account_write_headers(struct tenant *tenant, struct buffer *headers)
{
    const struct limits *limits = &tenant->settings->limits;
    if (!limits_are_set(limits))
        return;
    struct quota quota = *tenant_lock_quota(tenant);
    tenant_unlock(tenant);

    bool is_day_nearer = remaining(&quota, limits, LIMIT_TOKENS_PER_DAY) <
                         remaining(&quota, limits, LIMIT_TOKENS_PER_MINUTE);
    write_limit(&quota, limits, LIMIT_REQUESTS_PER_MINUTE, "requests", headers);
    write_limit(&quota, limits, is_day_nearer ? LIMIT_TOKENS_PER_DAY : LIMIT_TOKENS_PER_MINUTE,
                "tokens", headers);
}
