/*
 * A fleet can run out of time, of cache or of slots. Each gives a load, in targets that would be
 * wholly used:
 *
 *     time  = prefill + (targets - prefill) * time for each token / its objective + backlog
 *     cache = (tokens worth keeping + prompts held for room) / the tokens of one cache
 *     slots = (requests in flight + queued) / --max-engine-requests
 *
 * Prompts count when they arrive, so those that are held and then refused count too. The need is
 * the largest load, with its expected rise and a margin, over the share of a target that can be
 * used. That share depends on how bursty the traffic is, so it is learnt from missed objectives.
 */
#include "placement/demand.h"

#include "placement/feed.h"
#include "placement/survey.h"

#include <math.h>

/* The weight of the past falls to 1/e in this time, and a backlog is to be cleared within it. */
static const double memory_s = 60;

/* The first few requests say little about a rate. */
static const double span_min_s = 15;

/* A model needs no engine once its recent arrivals weigh less than this. */
static const double arrivals_min = 0.01;

/*
 * A rising load is projected this far ahead: the minute by which it is seen late, an engine's start
 * and the wait for an HPA to react. A falling one is not, since that led to more refusals.
 */
static const double lookahead_s = 300;

/* The trend is taken over so long a time that a burst hardly moves it. */
static const double trend_memory_s = 600;

/* Until the load has been followed for this long, its changes are those of a first estimate. */
static const double trend_after_s = 180;

/*
 * The margin makes up for the shortage of a tenth that an HPA ignores. It is limited to part of one
 * target, because a larger fleet evens out bursts among its engines.
 */
static const double margin_share = 0.11;
static const double margin_targets_max = 0.3;

/* The usable share starts at its most. */
static const double usable_share_max = 1;
static const double usable_share_min = 0.5;

/*
 * A line that never empties is the first sign of a shortage. So a backlog also adds what would
 * clear it in this short time, up to a share of the load that is enough to move an HPA.
 */
static const double prompt_clearing_s = 8;
static const double prompt_clearing_share_max = 0.1;

/* A cache cannot show more than being full, so it counts as wholly used a little before that. */
static const double full_cache_share = 0.85;

/* The usable share settles where this share of requests miss an objective that they could meet. */
static const double accepted_misses = 0.05;

/* It rises by this much in a second with no misses, and falls at most four times as fast. */
static const double learning_rate = 1.0 / 10000;
static const double fall_max = 4;

/* Misses say where the limit lies only while the fleet's use is within this of the usable share. */
static const double telling_distance = 0.12;

/* Slow replies may have causes that no engines cure, so they at most double the need at a time. */
static const double slowness_max = 2;

/* Nor would more engines speed up replies that already share each with fewer than this. */
static const double company_min = 2;

/* The targets that take requests in the role, at this moment. */
struct supply {
    double targets;
    double engines;
    double in_flight; /* Everyone's. */
    double cache_tokens;
    double kept_tokens;
};

static double waiting_requests(const struct model *model)
{
    return traffic_held(&model->traffic, HOLD_CACHE) + traffic_held(&model->traffic, HOLD_BUSY) +
           (double)model->queued;
}

void survey_note_demand(const struct survey *survey, const struct placement_request *request)
{
    if (request->is_dry_run || placement_is_repeat(request) ||
        (request->hold && request->hold->is_background))
        return;
    const struct policy_query *query = &survey->query;
    const struct candidate *chosen = &survey->candidates[survey->chosen];
    struct demand_sums *fresh = &request->pool->model->traffic.demands[request->role].fresh;
    if (fresh->arrivals++ == 0)
        request->pool->model->traffic.demands[request->role].first_arrival_s = request->now_s;
    fresh->prompt_tokens += query->prompt_tokens;
    if (!request->prefilled)
        fresh->prefill_tokens +=
            prefill_work_tokens(query, query->prompt_tokens - chosen->cached_tokens);
}

void demand_note_no_engine(const struct placement_request *request)
{
    request->pool->model->traffic.demands[request->role].wanted_until_s = request->now_s + memory_s;
}

void demand_note_grant(const struct lease *lease)
{
    lease->model->traffic.demands[lease->role].in_flight++;
}

/* Where no objective was given, placement's own stand in, which follow from the engines' speed. */
static struct objectives complete_objectives(struct objectives given, double token_s)
{
    double usual_s = usual_ttft_s(&(struct candidate){.token_s = token_s});
    double usual_tpot_s = usual_s / objectives_scale_s((struct objectives){.tpot_s = 1});
    return (struct objectives){
        .ttft_s = objectives_scale_s(given) > 0 ? objectives_scale_s(given) : usual_s,
        .tpot_s = given.tpot_s > 0 ? given.tpot_s : usual_tpot_s,
    };
}

void demand_note_end(const struct lease *lease, bool is_success, double now_s)
{
    struct demand *demand = &lease->model->traffic.demands[lease->role];
    demand->in_flight--;
    if (!is_success || lease->is_open_ended || demand->token_s == 0)
        return;

    /* A reply that is not streamed is taken to have begun when its own prefill would have ended. */
    double prefill_s = (lease->prompt_tokens - lease->cached_tokens) * demand->token_s;
    double began_s =
        lease->first_token_s > 0 ? lease->first_token_s : MIN(lease->granted_s + prefill_s, now_s);
    double later_tokens = MAX(MAX(lease->output_tokens, lease->output_events), 1) - 1;
    struct objectives objectives = complete_objectives(lease->objectives, demand->token_s);
    if (later_tokens > 0) {
        demand->fresh.decoding_s += now_s - began_s;
        demand->fresh.allowed_s += later_tokens * objectives.tpot_s;
    }

    bool is_late = began_s - lease->arrived_s > objectives.ttft_s && prefill_s < objectives.ttft_s;
    bool is_slow = later_tokens > 0 && now_s - began_s > later_tokens * objectives.tpot_s;
    demand->ended++;
    demand->missed += is_late || is_slow;
}

/* The engine's own count of what is in use includes replies, which the history leaves out. */
static double kept_tokens(struct history *history, const struct target *target, double since_s,
                          double now_s)
{
    double usage = engine_figure(target->engine, FIGURE_CACHE_USAGE, now_s);
    return fmax((double)history_tokens_since(history, target_holder(target), since_s),
                usage * target->capacity.tokens);
}

static struct supply survey_supply(struct placement *placement, const struct pool *pool,
                                   enum role role, double now_s)
{
    struct supply supply = {0};
    double since_s = now_s - pool->model->traffic.keep_s;
    for (size_t i = 0; i < pool->count; i++) {
        const struct target *target = pool->targets[i];
        const struct engine *engine = target->engine;
        if (!(engine->roles >> role & 1) || !engine->healthy || engine->drained || engine->asleep)
            continue;
        supply.targets++;
        supply.engines += 1.0 / MAX(engine_rank_count(engine), 1);
        supply.in_flight += target->load.in_flight + target->peers.in_flight;
        if (target->foreign.expires_s > now_s)
            supply.in_flight += target->foreign.running + target->foreign.waiting;
        if (capacity_is_measured(&target->capacity)) {
            supply.cache_tokens += target->capacity.tokens;
            supply.kept_tokens += kept_tokens(placement->history, target, since_s, now_s);
        }
    }
    return supply;
}

static void age_sums(struct demand *demand, const struct supply *supply, double waiting,
                     double elapsed_s)
{
    double kept = exp(-elapsed_s / memory_s);
    struct demand_sums *sums = &demand->recent;
    const struct demand_sums *fresh = &demand->fresh;
    *sums = (struct demand_sums){
        .arrivals = kept * sums->arrivals + fresh->arrivals,
        .prompt_tokens = kept * sums->prompt_tokens + fresh->prompt_tokens,
        .prefill_tokens = kept * sums->prefill_tokens + fresh->prefill_tokens,
        .decoding_s = kept * sums->decoding_s + fresh->decoding_s,
        .allowed_s = kept * sums->allowed_s + fresh->allowed_s,
    };
    demand->fresh = (struct demand_sums){0};
    demand->span_s = kept * demand->span_s + elapsed_s;
    demand->own_request_s = kept * demand->own_request_s + demand->in_flight * elapsed_s;
    demand->all_request_s = kept * demand->all_request_s + supply->in_flight * elapsed_s;
    demand->waiting_request_s = kept * demand->waiting_request_s + waiting * elapsed_s;
    demand->target_s = kept * demand->target_s + supply->targets * elapsed_s;

    double full_caches = supply->targets * supply->kept_tokens / MAX(supply->cache_tokens, 1);
    demand->full_cache_s = kept * demand->full_cache_s + full_caches * elapsed_s;
}

static void learn_usable_share(struct demand *demand, double used_share, double elapsed_s)
{
    if (demand->usable_share == 0)
        demand->usable_share = usable_share_max;
    if (demand->ended > 0 && fabs(used_share - demand->usable_share) < telling_distance) {
        double pull = MAX(1 - demand->missed / demand->ended / accepted_misses, -fall_max);
        double share = demand->usable_share + pull * learning_rate * MIN(elapsed_s, memory_s);
        demand->usable_share = MIN(MAX(share, usable_share_min), usable_share_max);
    }
    demand->ended = demand->missed = 0;
}

/* `targets` is this traffic's part of a supply that other models and replicas use too. */
static double time_load(const struct demand *demand, double targets)
{
    const struct demand_sums *sums = &demand->recent;
    double span_s = MAX(demand->span_s, span_min_s);
    double prefill = sums->prefill_tokens * demand->token_s / span_s;
    double slowness = sums->allowed_s > 0 ? sums->decoding_s / sums->allowed_s : 0;
    double decode = MAX(targets - prefill, 0) * MIN(slowness, slowness_max);
    return prefill + MIN(decode, demand->own_request_s / span_s / company_min);
}

/* Each smoothing trails a steady rise by its own memory, so the gap between two gives the slope. */
static double expected_rise(struct load_trend *trend, double load, double elapsed_s)
{
    trend->followed_s += elapsed_s;
    double weight = trend->followed_s < trend_after_s ? 1 : 1 - exp(-elapsed_s / trend_memory_s);
    trend->smoothed += weight * (load - trend->smoothed);
    trend->twice_smoothed += weight * (trend->smoothed - trend->twice_smoothed);
    return MAX(trend->smoothed - trend->twice_smoothed, 0) / trend_memory_s * lookahead_s;
}

static double needed_targets(struct demand *demand, const struct supply *supply,
                             const struct model *model, const struct options *options,
                             double elapsed_s)
{
    const struct demand_sums *sums = &demand->recent;
    double own_share = MIN(demand->own_request_s / MAX(demand->all_request_s, 1e-9), 1);

    /* The past is set against the fleet of its own time, or each new engine would raise the need.
     */
    double span_s = MAX(demand->span_s, 1e-9);
    double targets = own_share * demand->target_s / span_s;
    double time = time_load(demand, targets);
    double cache = own_share * demand->full_cache_s / span_s / full_cache_share;
    learn_usable_share(demand, MAX(time, cache) / MAX(targets, 1e-9), elapsed_s);

    /* A request that waits is taken to be like the recent arrivals. */
    double for_cache = traffic_held(&model->traffic, HOLD_CACHE);
    double arrivals = MAX(sums->arrivals, arrivals_min);
    double backlog_s =
        demand->waiting_request_s / span_s * sums->prefill_tokens / arrivals * demand->token_s;
    time +=
        backlog_s / memory_s + MIN(backlog_s / prompt_clearing_s, prompt_clearing_share_max * time);
    if (supply->cache_tokens > 0)
        cache +=
            for_cache * sums->prompt_tokens / arrivals * supply->targets / supply->cache_tokens;

    double slots = 0;
    if (options->engine_requests_max > 0)
        slots = (demand->in_flight + (double)model->queued) / (double)options->engine_requests_max;

    double load = MAX(MAX(time, cache), slots);
    load += expected_rise(&demand->trend, load, elapsed_s);
    double margin = MIN(margin_share * load, own_share * margin_targets_max);
    return (load + margin) / demand->usable_share;
}

/* A model that has been idle starts afresh, so that the idle time does not dilute its new rate. */
static bool forget_if_idle(struct demand *demand, const struct model *model)
{
    bool is_idle = demand->recent.arrivals + demand->fresh.arrivals < arrivals_min &&
                   demand->in_flight == 0 && model->held == 0;
    if (is_idle) {
        demand->span_s = demand->own_request_s = demand->all_request_s = 0;
        demand->waiting_request_s = demand->target_s = demand->full_cache_s = demand->engines = 0;
        demand->trend = (struct load_trend){0};
    }
    return is_idle;
}

static void update_need(struct demand *demand, const struct supply *supply, const struct pool *pool,
                        const struct options *options, double now_s)
{
    double since_s = demand->read_s;
    if (demand->span_s == 0)
        since_s = demand->fresh.arrivals > 0 ? demand->first_arrival_s : now_s;
    double elapsed_s = MAX(now_s - since_s, 0);

    demand->token_s = pace_usual(pool->targets, pool->count).value;
    age_sums(demand, supply, waiting_requests(pool->model), elapsed_s);
    double targets = needed_targets(demand, supply, pool->model, options, elapsed_s);
    demand->engines = supply->targets > 0 ? targets * supply->engines / supply->targets : targets;
}

double demand_engines(struct placement *placement, const struct pool *pool, enum role role,
                      double now_s)
{
    struct demand *demand = &pool->model->traffic.demands[role];
    pthread_mutex_t *lock = &placement->lease_table.lock;
    bool is_wanted = pool->model->queued > 0 || now_s < demand->wanted_until_s;

    pthread_mutex_lock(lock);
    bool is_idle = forget_if_idle(demand, pool->model);
    pthread_mutex_unlock(lock);
    if (is_idle && !is_wanted)
        return 0;

    /* An outage is no reason to scale down, so the need stands while requests find no engine. */
    struct supply supply = survey_supply(placement, pool, role, now_s);
    pthread_mutex_lock(lock);
    if (supply.targets > 0 || !is_wanted)
        update_need(demand, &supply, pool, placement->options, now_s);
    demand->read_s = now_s;
    double engines = demand->engines;
    pthread_mutex_unlock(lock);
    return MAX(ceil(100 * engines), 1) / 100;
}
