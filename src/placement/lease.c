#include "placement/lease.h"

#include "placement/outbox.h"

#include "placement/activity.h"

#include <math.h>

static const double failure_half_life_s = 5;

/* A reply that is not streamed shows no first token, so its prefill is assumed to run this fast. */
static const double prefill_tokens_per_s = 12000;

uint32_t lessor_sharers(const struct lessor *lessor, uint64_t branch_hash)
{
    const struct branch *branch = &lessor->branches[branch_hash % BRANCH_SLOTS];
    uint32_t sharers = branch->hash == branch_hash ? branch->leases : 0;
    if (!lessor->peer_branches)
        return sharers;
    branch = &lessor->peer_branches[branch_hash % BRANCH_SLOTS];
    return sharers + (branch->hash == branch_hash ? branch->leases : 0);
}

/* Earlier requests are taken to have been spread evenly over their window. */
double lessor_recent_requests(const struct lessor *lessor, struct rate *rate, double now_s)
{
    double windows = now_s / lessor->options->rate_window_s;
    int64_t window = (int64_t)windows;
    if (window > rate->window)
        *rate = (struct rate){window, 0, window == rate->window + 1 ? rate->current : 0};
    return rate->current + rate->previous * (1 - (windows - (double)rate->window));
}

void lessor_note_use(struct lessor *lessor, struct load *load, double now_s)
{
    load->last_used = ++lessor->grants;
    lessor_recent_requests(lessor, &load->rate, now_s);
    load->rate.current++;
}

/* A branch whose slot is in use goes uncounted, which only makes it look less shared. */
static struct branch *join_branch(struct lessor *lessor, uint64_t hash)
{
    struct branch *branch = &lessor->branches[hash % BRANCH_SLOTS];
    if (hash == 0 || (branch->leases > 0 && branch->hash != hash))
        return NULL;
    branch->hash = hash;
    branch->leases++;
    return branch;
}

static void schedule_drain(struct load *load, struct lease *lease, double now_s)
{
    lease->drains_s = now_s + (double)load->backlog_tokens / prefill_tokens_per_s;
    if (!list_is_empty(&load->unstreamed)) {
        /* Part of that backlog has been served already, which the lease ahead accounts for. */
        double ahead_s =
            CONTAINER_OF(load->unstreamed.previous, struct lease, unstreamed)->drains_s;
        lease->drains_s = MAX(ahead_s, now_s) + lease->backlog_tokens / prefill_tokens_per_s;
    }
    list_append(&load->unstreamed, &lease->unstreamed);
}

void lessor_grant(struct lessor *lessor, struct lease *lease, const struct lease_terms *terms)
{
    engine_retain(lease->target->engine);
    lease->lessor = lessor;
    lease->granted_s = terms->now_s;
    lease->prefilling = true;
    lease->is_trial = breaker_enter(lease->target->engine);
    lease->backlog_tokens = terms->prefilled ? 0 : lease->prompt_tokens - lease->cached_tokens;
    lease->branch = join_branch(lessor, terms->branch_hash);
    list_init(&lease->unstreamed);

    struct load *load = &lease->target->load;
    load->in_flight++;
    load->prefilling++;
    load->backlog_tokens += lease->backlog_tokens;
    load->context_tokens += lease->prompt_tokens;
    lessor_note_use(lessor, load, terms->now_s);
    list_append(&load->prefills, &lease->prefill);
    if (!terms->streamed)
        schedule_drain(load, lease, terms->now_s);
}

static void clear_backlog(struct lease *lease)
{
    lease->target->load.backlog_tokens -= lease->backlog_tokens;
    lease->backlog_tokens = 0;
    list_remove(&lease->unstreamed);
}

void load_drain(struct load *load, double now_s)
{
    LIST_EACH (link, &load->unstreamed) {
        struct lease *lease = CONTAINER_OF(link, struct lease, unstreamed);
        if (lease->drains_s > now_s)
            return;
        clear_backlog(lease);
    }
}

static void end_prefill(struct lease *lease)
{
    clear_backlog(lease);
    list_remove(&lease->prefill);
    lease->target->load.prefilling--;
    lease->prefilling = false;
}

void lease_prefilled(struct lease *lease)
{
    if (!lease->prefilling)
        return;
    pthread_mutex_lock(&lease->lessor->lock);
    end_prefill(lease);
    pthread_mutex_unlock(&lease->lessor->lock);
    if (lease->lessor->outbox)
        outbox_add_change(lease->lessor->outbox, lease);
}

double load_recent_failures(struct load *load, double now_s)
{
    double failures = load->failures * exp2(MIN(load->failed_s - now_s, 0) / failure_half_life_s);
    if (failures < 0.05)
        load->failures = failures = 0;
    return failures;
}

static void record_verdict(const struct lease *lease, enum verdict verdict, double now_s)
{
    struct load *load = &lease->target->load;
    if (verdict == VERDICT_FAILURE || verdict == VERDICT_BUSY) {
        load->failures = load_recent_failures(load, now_s) + 1;
        load->failed_s = now_s;
    } else if (verdict == VERDICT_SUCCESS) {
        load->failures /= 2; /* A few failures among many successes should move no conversation. */
        activity_record(lease, now_s);
    }
    breaker_record(lease->target->engine, lease->lessor->options, verdict, lease->is_trial, now_s);
}

void lease_return(struct lease *lease, enum verdict verdict, double now_s)
{
    if (!lease->target)
        return;

    pthread_mutex_lock(&lease->lessor->lock);
    if (lease->prefilling)
        end_prefill(lease);
    lease->target->load.in_flight--;
    lease->target->load.context_tokens -= lease->prompt_tokens;
    if (lease->branch)
        lease->branch->leases--;
    record_verdict(lease, verdict, now_s);
    pthread_mutex_unlock(&lease->lessor->lock);

    if (lease->lessor->outbox)
        outbox_add_change(lease->lessor->outbox, lease);
    engine_release(lease->target->engine);
    *lease = (struct lease){0};
}
