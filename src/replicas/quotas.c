#include "replicas/quotas.h"

#include "base/log.h"
#include "metrics/metrics.h"
#include "replicas/link.h"
#include "tenants/registry.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    BATCH_TENANTS_MAX = 128
};

/* This bounds the store's work, whatever the rate of requests. */
static const double batch_pause_s = 0.001;

/* How often a lost link is tried again, and counts of open requests are renewed. */
static const double tick_s = 1;

/*
 * Its arguments are the replica, and these numbers: the two limits a minute; what to add to r, t
 * and d; what they start from if the store has lost them; and the replica's open requests.
 */
static const char script[] =
    "local a, s, key, own = {}, {}, KEYS[1], 'o:' .. ARGV[1]\n"
    "for word in ARGV[2]:gmatch('%S+') do a[#a + 1] = tonumber(word) end\n"
    "local time, fields, open = redis.call('TIME'), redis.call('HGETALL', key), a[9]\n"
    "local now = time[1] + time[2] / 1e6\n"
    "for i = 1, #fields, 2 do\n"
    "  local count, lapses = fields[i + 1]:match('(%S+) (%S+)')\n"
    "  if not count then s[fields[i]] = tonumber(fields[i + 1])\n"
    "  elseif fields[i] == own or tonumber(lapses) < now then redis.call('HDEL', key, fields[i])\n"
    "  else open = open + count end\n"
    "end\n"
    "local r, t, d = a[6], a[7], a[8]\n"
    "if s.at then\n"
    "  local minutes = math.max(now - s.at, 0) / 60\n"
    "  local function left(used, limit)\n"
    "    return limit > 0 and math.max(used - minutes * limit, 0) or 0\n"
    "  end\n"
    "  local today = math.floor(now / 86400) == math.floor(s.at / 86400) and s.d or 0\n"
    "  r, t, d = left(s.r, a[1]) + a[3], left(s.t, a[2]) + a[4], today + a[5]\n"
    "end\n"
    "t, d = math.max(t, 0), math.max(d, 0)\n"
    "redis.call('HSET', key, 'r', r, 't', t, 'd', d, 'at', now)\n"
    "if a[9] > 0 then redis.call('HSET', key, own, a[9] .. ' ' .. (now + 5)) end\n"
    "redis.call('EXPIRE', key, 90000)\n"
    "return string.format('%f %f %f %d', r, t, d, open)\n";

struct shared_quotas {
    const struct control *control;
    const struct store_address *address;
    struct changes *changes;
    char replica[17];

    struct link link;
    struct buffer script_id; /* Empty until the store has the script. */
    struct alarm *tick;
    struct alarm *pause;

    struct tenant *batch[BATCH_TENANTS_MAX];
    size_t batch_count;
    size_t answered_count;
};

static void release_batch(struct shared_quotas *quotas)
{
    for (size_t i = 0; i < quotas->batch_count; i++)
        tenant_release(quotas->batch[i]);
    quotas->batch_count = quotas->answered_count = 0;
}

/* A batch that got no answer may have been applied, so it is not sent again. */
static void on_failure(void *owner, const char *cause, const char *detail)
{
    struct shared_quotas *quotas = owner;
    if (atomic_exchange(&quotas->changes->is_heard, false)) {
        log_warning("counting quotas alone, without the shared store: %s", detail);
        metrics_count(METRIC_SHARED_FAILURES, LABELS(cause));
    }
    link_close(&quotas->link);
    buffer_clear(&quotas->script_id);
    release_batch(quotas);
}

static void on_totals(void *owner, const redisReply *reply)
{
    struct shared_quotas *quotas = owner;
    struct slice rest = reply_string(reply);
    struct spending totals;
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
        if (!slice_to_double(slice_cut(&rest, ' '), &totals.of[limit])) {
            on_failure(quotas, "malformed", "it gave no totals for a quota");
            return;
        }
    }

    struct tenant *tenant = quotas->batch[quotas->answered_count++];
    quota_confirm(tenant_lock_quota(tenant), totals);
    tenant_unlock(tenant);
    if (quotas->answered_count == quotas->batch_count) {
        release_batch(quotas);
        alarm_set(quotas->pause, batch_pause_s);
    }
}

static void tell(struct shared_quotas *quotas, struct tenant *tenant)
{
    struct quota *quota = tenant_lock_quota(tenant);
    quota_begin_telling(quota);
    struct quota told = *quota;
    tenant_unlock(tenant);

    const int64_t *limits = tenant->settings->limits.of;
    const double *added = told.unconfirmed.of;
    const double *used = told.used.of;
    char numbers[256];
    snprintf(numbers, sizeof numbers, "%" PRId64 " %" PRId64 " %f %f %f %f %f %f %" PRId64,
             limits[LIMIT_REQUESTS_PER_MINUTE], limits[LIMIT_TOKENS_PER_MINUTE], added[0], added[1],
             added[2], used[0], used[1], used[2], told.open_requests);

    struct buffer key = {0};
    buffer_printf(&key, "%s:quota:%s", quotas->control->options->store_prefix, tenant->name);
    quotas->link.unsent.failed |= key.failed;
    LINK_SEND(&quotas->link, on_totals, SLICE("EVALSHA"), buffer_slice(&quotas->script_id),
              SLICE("1"), buffer_slice(&key), slice_of(quotas->replica), slice_of(numbers));
    buffer_free(&key);
}

static void send_batch(void *owner)
{
    struct shared_quotas *quotas = owner;
    if (quotas->script_id.length == 0 || quotas->batch_count > 0)
        return;
    quotas->batch_count = changes_take(quotas->changes, quotas->batch, BATCH_TENANTS_MAX);
    for (size_t i = 0; i < quotas->batch_count; i++)
        tell(quotas, quotas->batch[i]);
    link_flush(&quotas->link);
}

/* Finds what was used during an outage, and the counts of open requests that would lapse. */
static void review_tenants(struct shared_quotas *quotas)
{
    struct tenant_list all = tenants_list(quotas->control->tenants);
    for (size_t i = 0; i < all.count; i++) {
        if (!limits_are_set(&all.items[i]->settings->limits))
            continue;
        const struct quota *quota = tenant_lock_quota(all.items[i]);
        bool is_due = quota->open_requests > 0 || quota->untold.of[LIMIT_TOKENS_PER_DAY] != 0 ||
                      quota->untold.of[LIMIT_REQUESTS_PER_MINUTE] != 0;
        tenant_unlock(all.items[i]);
        if (is_due)
            changes_add(quotas->changes, all.items[i]);
    }
    tenant_list_free(&all);
}

static void on_loaded(void *owner, const redisReply *reply)
{
    struct shared_quotas *quotas = owner;
    buffer_append(&quotas->script_id, reply_string(reply));
    if (quotas->script_id.length == 0) {
        on_failure(quotas, "malformed", "it gave a script no id");
        return;
    }
    if (!atomic_exchange(&quotas->changes->is_heard, true))
        log_info("sharing quotas through the store again");
    send_batch(quotas);
}

static void open_link(struct shared_quotas *quotas)
{
    const struct control *control = quotas->control;
    if (link_open(&quotas->link, control->loop, quotas->address, control->options->store_timeout_s))
        LINK_SEND(&quotas->link, on_loaded, SLICE("SCRIPT"), SLICE("LOAD"), slice_of(script));
    else
        on_failure(quotas, "unreachable", "out of memory");
    alarm_set(quotas->tick, tick_s);
}

static void on_tick(void *owner)
{
    struct shared_quotas *quotas = owner;
    alarm_set(quotas->tick, tick_s);
    if (!quotas->link.reader)
        open_link(quotas);
    else if (quotas->changes->is_heard)
        review_tenants(quotas);
}

static void on_change(struct task *wakeup)
{
    struct changes *changes = CONTAINER_OF(wakeup, struct changes, wakeup);
    struct shared_quotas *quotas = changes->listener;
    changes->is_posted = false;
    if (!quotas->link.reader && changes->is_heard)
        open_link(quotas);
    send_batch(quotas);
}

struct shared_quotas *shared_quotas_start(const struct control *control,
                                          const struct store_address *address, uint64_t replica)
{
    struct shared_quotas *quotas = malloc(sizeof *quotas);
    if (!quotas)
        return NULL;
    *quotas = (struct shared_quotas){
        .control = control,
        .address = address,
        .changes = &control->tenants->changes,
        .link = {on_failure, quotas},
        .tick = alarm_create(control->loop, on_tick, quotas),
        .pause = alarm_create(control->loop, send_batch, quotas),
    };
    snprintf(quotas->replica, sizeof quotas->replica, "%" PRIx64, replica);
    if (!quotas->tick || !quotas->pause) {
        shared_quotas_stop(quotas);
        return NULL;
    }

    quotas->changes->loop = control->loop;
    quotas->changes->wakeup.run = on_change;
    quotas->changes->listener = quotas;
    quotas->changes->is_heard = true;
    return quotas;
}

void shared_quotas_stop(struct shared_quotas *quotas)
{
    if (!quotas)
        return;

    /* The last requests' counts are sent without waiting for an answer. */
    do {
        release_batch(quotas);
        send_batch(quotas);
    } while (quotas->batch_count > 0);

    quotas->changes->is_heard = false;
    if (quotas->changes->is_posted)
        loop_withdraw(quotas->control->loop, &quotas->changes->wakeup);
    link_close(&quotas->link);
    buffer_free(&quotas->script_id);
    alarm_destroy(quotas->tick);
    alarm_destroy(quotas->pause);
    free(quotas);
}
