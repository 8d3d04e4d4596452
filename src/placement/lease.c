#include "placement/lease.h"

#include "placement/activity.h"
#include "placement/adapters.h"
#include "placement/demand.h"
#include "placement/judge.h"
#include "placement/outbox.h"
#include "placement/patience.h"
#include "placement/reuse_pauses.h"
#include "placement/window.h"

/* Replies catch up in a break from prefill, which so makes up for this many times its length. */
static const double break_worth = 2.5;
static const double streak_tokens_max = 240000;

uint32_t lease_table_sharers(const struct lease_table *lease_table, uint64_t branch_hash)
{
    const struct branch *branch = &lease_table->branches[branch_hash % BRANCH_SLOTS];
    uint32_t sharers = branch->hash == branch_hash ? branch->leases : 0;
    if (!lease_table->peer_branches)
        return sharers;
    branch = &lease_table->peer_branches[branch_hash % BRANCH_SLOTS];
    return sharers + (branch->hash == branch_hash ? branch->leases : 0);
}

/* Earlier requests are taken to have been spread evenly over their window. */
double lease_table_recent_requests(const struct lease_table *lease_table, struct rate *rate,
                                   double now_s)
{
    double windows = now_s / lease_table->options->rate_window_s;
    int64_t window = (int64_t)windows;
    if (window > rate->window)
        *rate = (struct rate){window, 0, window == rate->window + 1 ? rate->current : 0};
    return rate->current + rate->previous * (1 - (windows - (double)rate->window));
}

void lease_table_note_use(struct lease_table *lease_table, struct load *load, double now_s)
{
    load->last_used = ++lease_table->grants;
    lease_table_recent_requests(lease_table, &load->rate, now_s);
    load->rate.current++;
}

/* A branch whose slot is in use goes uncounted, which only makes it look less shared. */
static struct branch *join_branch(struct lease_table *lease_table, uint64_t hash)
{
    struct branch *branch = &lease_table->branches[hash % BRANCH_SLOTS];
    if (hash == 0 || (branch->leases > 0 && branch->hash != hash))
        return NULL;
    branch->hash = hash;
    branch->leases++;
    return branch;
}

double load_streak_tokens(const struct load *load, double now_s)
{
    if (load->backlogged > 0)
        return load->streak_tokens;
    double made_up_s = break_worth * MAX(now_s - load->serving_since_s, 0);
    if (load->token_s == 0 || made_up_s >= load->streak_tokens * load->token_s)
        return 0;
    return load->streak_tokens - made_up_s / load->token_s;
}

static void join_backlog(struct load *load, struct lease *lease, double now_s)
{
    load->streak_tokens = load_streak_tokens(load, now_s);
    if (load->backlogged++ == 0)
        load->serving_since_s = now_s;
    load->backlog_tokens += lease->backlog_tokens;
    load->granted_tokens += lease->backlog_tokens;
    list_append(&load->backlog, &lease->backlog);
}

void lease_table_grant(struct lease_table *lease_table, struct lease *lease,
                       const struct lease_terms *terms)
{
    engine_retain(lease->target->engine);
    model_retain(lease->model);
    lease->lease_table = lease_table;
    lease->granted_s = terms->now_s;
    lease->prefilling = true;
    lease->is_trial = breaker_enter(lease->target->engine, lease_table->options, terms->now_s);
    if (lease->may_be_fatal)
        lease->target->engine->record.risky_requests++;
    lease->backlog_tokens = terms->prefill_tokens;
    lease->branch = join_branch(lease_table, terms->branch_hash);
    lease->streamed = terms->streamed;
    list_init(&lease->backlog);
    if (!lease->is_background)
        demand_note_grant(lease);

    struct load *load = &lease->target->load;
    load->in_flight++;
    load->prefilling++;
    load->window.silent_streams += lease->streamed;
    lease->company = load->in_flight + lease->target->peers.in_flight;
    lease->prefilled_before_tokens = load->granted_tokens - load->backlog_tokens;
    lease->counts_as_adapter =
        lease->model->is_adapter && adapter_enter(load, lease->model->name_hash);
    load->context_tokens += lease->prompt_tokens;
    lease_table_note_use(lease_table, load, terms->now_s);
    list_append(&load->prefills, &lease->prefill);
    if (lease->backlog_tokens > 0)
        join_backlog(load, lease, terms->now_s);
    lease->granted_tokens = load->granted_tokens;
}

static void leave_backlog(struct lease *lease, double now_s)
{
    struct load *load = &lease->target->load;
    if (lease->backlog_tokens == 0)
        return;
    if (load->backlog.next == &lease->backlog)
        load->serving_since_s = now_s;
    load->streak_tokens = MIN(load->streak_tokens + lease->backlog_tokens, streak_tokens_max);
    load->backlogged--;
    load->backlog_tokens -= lease->backlog_tokens;
    lease->backlog_tokens = 0;
    list_remove(&lease->backlog);
}

/* A reply that is not streamed shows no first token, so its prefill is taken to end on time. */
void load_drain(struct load *load, double now_s)
{
    LIST_EACH (link, &load->backlog) {
        struct lease *lease = CONTAINER_OF(link, struct lease, backlog);
        double ends_s = load->serving_since_s + lease->backlog_tokens * load->token_s;
        if (lease->streamed || ends_s > now_s)
            return;
        leave_backlog(lease, ends_s);
    }
}

static void end_prefill(struct lease *lease, double now_s)
{
    leave_backlog(lease, now_s);
    list_remove(&lease->prefill);
    lease->target->load.prefilling--;
    lease->target->load.window.silent_streams -= lease->streamed;
    lease->prefilling = false;
}

/* Engines prefill in order, so a first token also shows that unstreamed prompts ahead are done. */
static void time_prefill(struct load *load, const struct lease *lease, double now_s)
{
    double tokens = lease->backlog_tokens;
    double busy_s = now_s - load->serving_since_s;
    LIST_EACH (link, &load->backlog) {
        struct lease *ahead = CONTAINER_OF(link, struct lease, backlog);
        if (ahead == lease || ahead->streamed)
            break;
        tokens += ahead->backlog_tokens;
        leave_backlog(ahead, now_s);
    }

    /* We cannot tell how much of the time went on another replica's prompts. */
    const struct peer_load *peers = &lease->target->peers;
    load->serving_since_s = now_s;
    if (peers->backlog_tokens > 0 || peers->cleared_s > lease->granted_s ||
        lease->has_doubtful_size)
        return;

    load->pace.has_timed_streams |= lease->streamed && load->pace.token_s.evidence > 0;
    if (lease->streamed && tokens == lease->backlog_tokens)
        pace_learn_length(&lease->model->traffic, lease->cached_tokens, lease->prompt_tokens,
                          MIN(busy_s, 2 * tokens * load->token_s));
    pace_learn_prefill(&load->pace, tokens, busy_s, lease->lease_table->grants);
}

static void forget_reply(struct load *load, const struct lease *lease)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < load->reply_count; i++) {
        if (load->replies[i] != lease)
            load->replies[kept++] = load->replies[i];
    }
    load->reply_count = kept;
}

static bool is_prefilling(const struct target *target)
{
    return target->load.backlogged > 0 || target->peers.backlog_tokens > 0;
}

static void time_reply(struct load *load, struct lease *lease, double now_s)
{
    if (load->reply_count == TIMED_REPLIES_MAX)
        forget_reply(load, load->replies[0]);
    load->replies[load->reply_count++] = lease;
    lease->was_stalled = is_prefilling(lease->target);
    lease->first_token_s = lease->last_token_s = now_s;
}

void lease_prefilled(struct lease *lease, double now_s)
{
    if (!lease->prefilling)
        return;
    struct load *load = &lease->target->load;

    pthread_mutex_lock(&lease->lease_table->lock);

    /* A whole reply's time includes its decoding, so it is news only if it beats the forecast. */
    if (!lease->streamed)
        load_drain(load, now_s);
    if (lease->backlog_tokens > 0)
        time_prefill(load, lease, now_s);
    end_prefill(lease, now_s);
    judge_success(lease, false, now_s);
    if (lease->streamed)
        window_note_first_token(lease, now_s);
    if (lease->is_timed)
        time_reply(load, lease, now_s);
    pthread_mutex_unlock(&lease->lease_table->lock);

    if (lease->lease_table->outbox)
        outbox_add_change(lease->lease_table->outbox, lease);
}

void lease_decoded(struct lease *lease, uint32_t tokens, double now_s)
{
    if (tokens == 0)
        return;
    double gap_s = now_s - lease->last_token_s;
    bool is_stalled = is_prefilling(lease->target);
    if (is_stalled || lease->was_stalled) {
        lease->gaps.stalled_s += gap_s;
        lease->gaps.stalled_square_s2 += gap_s * gap_s / tokens;
    } else {
        lease->gaps.free_count += tokens;
        lease->gaps.free_s += gap_s;
    }
    lease->was_stalled = is_stalled;
    lease->last_token_s = now_s;
    atomic_store_explicit(&lease->later_tokens, lease->later_tokens + tokens, memory_order_relaxed);
}

void lease_table_note_departure(struct lease_table *lease_table, struct model *model,
                                const struct lease *lease, double waited_s, double now_s)
{
    pthread_mutex_lock(&lease_table->lock);
    if (patience_note_departure(&model->traffic.patience, waited_s, now_s) && lease->target)
        window_note_timeout(lease, now_s);
    pthread_mutex_unlock(&lease_table->lock);
}

void lease_move(struct lease *to, struct lease *from)
{
    /* The pause that a move brings would count as the engine's own. */
    pthread_mutex_lock(&from->lease_table->lock);
    forget_reply(&from->target->load, from);
    from->is_timed = false;
    pthread_mutex_unlock(&from->lease_table->lock);

    *to = *from;
    *from = (struct lease){0};
    list_init(&to->prefill);
    list_init(&to->backlog);
}

void lease_return(struct lease *lease, enum verdict verdict, double now_s)
{
    if (!lease->target)
        return;

    pthread_mutex_lock(&lease->lease_table->lock);
    if (lease->prefilling)
        end_prefill(lease, now_s);
    if (lease->is_timed) {
        forget_reply(&lease->target->load, lease);
        pace_learn_decode(&lease->target->load.pace, &lease->gaps);
    }
    lease->target->load.in_flight--;
    lease->target->load.context_tokens -= lease->prompt_tokens;
    if (lease->counts_as_adapter)
        adapter_leave(&lease->target->load, lease->model->name_hash);
    if (lease->branch)
        lease->branch->leases--;
    if (verdict == VERDICT_SUCCESS) {
        judge_success(lease, true, now_s);
        if (!lease->is_open_ended) {
            activity_record(lease, now_s);
            window_note_success(lease, now_s);
        }
    }
    if (lease->receipt.stamp != 0)
        pauses_note_end(&lease->model->traffic.pauses, lease->prompt_tokens,
                        lease->target->capacity.tokens);
    if (!lease->is_background)
        demand_note_end(lease, verdict == VERDICT_SUCCESS, now_s);
    judge_end(lease, now_s);
    pthread_mutex_unlock(&lease->lease_table->lock);

    if (lease->is_last_turn && lease->receipt.stamp != 0)
        history_spend(lease->lease_table->history, lease->receipt.holder, lease->receipt.stamp,
                      lease->prompt_tokens);
    history_end_use(lease->lease_table->history, &lease->receipt, now_s);
    if (lease->lease_table->outbox)
        outbox_add_end(lease->lease_table->outbox, lease);
    engine_release(lease->target->engine);
    model_release(lease->model);
    *lease = (struct lease){0};
}
