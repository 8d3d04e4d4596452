/*
 * An engine gets a request only when it has room for it: room in its cache, without evicting
 * conversations that are about to return, and time to start it soon. Otherwise the request waits in
 * the router, where the most deserving can go first.
 *
 * The cache always counts. Time counts only where the order of the waiting matters: with an
 * objective, among tenants, and while clients time out.
 */
#include "placement/time_room.h"

#include "placement/patience.h"

#include <math.h>

/*
 * Cold prompts get at least this share of the engines' time, room or not. Each evicts another
 * conversation, so the conversations take turns, and a short line means a short wait.
 */
static const double cold_share = 0.2;

/*
 * They also go fast enough to clear their line in about --max-hold. If most of them reached that
 * limit they would go in waves, and each wave would evict every conversation and cause the next.
 */
static const double line_pace = 1.1;

/*
 * These two are shares of the time that an engine takes to prefill its whole cache: how far cold
 * prompts may be ahead of their share or behind it, and how often the first of them looks for room.
 */
static const double cold_burst = 0.2;
static const double cache_look = 0.005;

/* Another replica's line gets the cache room once it is longer than ours by this much. */
static const double longer_line_factor = 1.25;
static const double longer_line_requests = 2;

/* Background requests, other than a batch, get this share of the time however busy it is. */
static const double background_share = 0.05;

/* With an objective, a second of prefill puts a request this many seconds back in its line. */
static const double length_penalty = 20;

/* A few late requests are treated like others after this share of --queue-timeout-secs. */
static const double owed_after = 0.5;

/* The first of the other lines looks for room after this share of the first-token objective. */
static const double busy_look = 0.02;

/* A client that has waited this many times the usual timeout has a longer one. */
static const double proven_patience = 1.2;

/* Far more than any time or priority, to set whole groups apart in a line. */
static const double turn_gap_s = 1e10;

/* Requests for one engine alone have a line of their own. */
static bool is_behind(const struct holding *holding, enum hold_reason line)
{
    return holding->traffic->held[line] > 0 && holding->hold->first_in != line &&
           !holding->request->is_pinned;
}

/*
 * Replicas judge room a little differently, so the boldest would take all of it. The whole wait
 * would fall on another's line, which would have to evict conversations to clear in time.
 */
static bool may_take_cache_room(const struct holding *holding)
{
    const struct traffic *traffic = holding->traffic;
    double even = longer_line_factor * MAX(traffic->held[HOLD_CACHE], 1) + longer_line_requests;
    return holding->survey->has_cache_room && traffic->peer_cache_line <= even;
}

/* When waiting would begin to cost the request its objective. */
static double late_s(const struct holding *holding)
{
    if (!holding->is_told)
        return INFINITY;
    return holding->hold->arrived_s + holding->objective_s - holding->prefill_s;
}

/* Late requests wait for spare room. While they are few, the fleet owes them a turn in the end. */
static bool is_excess(const struct holding *holding)
{
    double now_s = holding->request->now_s;
    double timeout_s = holding->survey->query.options->queue_timeout_s;
    double waited_s = now_s - holding->hold->arrived_s;
    bool is_few = holding->traffic->held[HOLD_BUSY] <= holding->request->pool->count;
    return now_s >= late_s(holding) && waited_s < (is_few ? owed_after * timeout_s : timeout_s);
}

static bool background_may_go(const struct holding *holding)
{
    if (is_behind(holding, HOLD_BACKGROUND))
        return false;
    if (!holding->hold->is_batch && holding->request->now_s >= holding->traffic->next_background_s)
        return true;
    return holding->traffic->held[HOLD_BUSY] == 0 && holding->traffic->held[HOLD_CACHE] == 0 &&
           (!holding->survey->is_cold || may_take_cache_room(holding)) &&
           background_has_room(holding);
}

/* A tenant's flood may use what is left over, and its backlog only what costs others nothing. */
static enum room room_wanted(const struct holding *holding)
{
    const struct hold *hold = holding->hold;
    if (hold->is_flooding && holding->request->now_s - hold->arrived_s > holding->objective_s)
        return ROOM_IDLE;
    return hold->is_flooding || is_excess(holding) ? ROOM_SPARE : ROOM_USUAL;
}

static double proven_patient_s(const struct holding *holding)
{
    return holding->hold->arrived_s + proven_patience * holding->patience_s;
}

static enum hold_reason find_line(const struct holding *holding)
{
    const struct survey *survey = holding->survey;
    const struct hold *hold = holding->hold;
    if (hold->is_background)
        return background_may_go(holding) ? HOLD_NONE : HOLD_BACKGROUND;

    bool is_cold = survey->is_cold && !holding->request->is_pinned;

    /* A prefill ahead could evict the blocks of warm requests while those wait behind both. */
    bool is_due = holding->request->now_s >= holding->traffic->next_cold_s &&
                  survey->candidates[survey->chosen].prefilling == 0;
    if (is_cold && (is_behind(holding, HOLD_CACHE) || !(may_take_cache_room(holding) || is_due)))
        return HOLD_CACHE;

    /* The window that suits other clients' timeout may be far less than the engines can serve. */
    bool may_time_out =
        holding->patience_s > 0 && holding->request->now_s < proven_patient_s(holding);
    if (!holding->is_told && !hold->is_shared && !may_time_out)
        return HOLD_NONE;

    /* Whoever has waited for the cache does not start again at the end of another line. */
    if (is_cold && hold->reason == HOLD_CACHE)
        return has_room(holding, ROOM_USUAL) ? HOLD_NONE : HOLD_CACHE;
    if (is_behind(holding, HOLD_BUSY))
        return HOLD_BUSY;
    return has_room(holding, room_wanted(holding)) ? HOLD_NONE : HOLD_BUSY;
}

/* The newest request has the most time left. Clients that prove patient keep their order. */
static void order_by_patience(const struct holding *holding)
{
    struct hold *hold = holding->hold;
    double proven_s = proven_patient_s(holding);
    if (holding->request->now_s >= proven_s)
        return;
    hold->turn = turn_gap_s - hold->arrived_s;
    hold->until_s = MIN(hold->until_s, proven_s);
}

/* Short prompts go first, since the same time then meets the objective for more requests. */
static void order_by_objective(const struct holding *holding)
{
    struct hold *hold = holding->hold;
    double now_s = holding->request->now_s;
    double timeout_s = holding->survey->query.options->queue_timeout_s;
    if (!hold->is_late) {
        hold->turn += length_penalty * holding->prefill_s;
        hold->until_s = MIN(hold->until_s, late_s(holding));
    } else if (is_excess(holding)) {
        hold->turn += timeout_s + length_penalty * holding->objective_s;
        double owed_s = MAX(hold->arrived_s + owed_after * timeout_s, now_s + timeout_s / 8);
        hold->until_s = MIN(hold->until_s, owed_s);
    }
}

/* The first of a line looks for room often. The others wait until their order is due to change. */
static void join_line(const struct holding *holding)
{
    struct hold *hold = holding->hold;
    double now_s = holding->request->now_s;
    double look_s = hold->reason == HOLD_CACHE ? cache_look * holding->refill_s
                                               : busy_look * holding->objective_s;
    hold->until_s = hold->first_in == hold->reason ? now_s + look_s : (double)INFINITY;
    hold->turn = hold->arrived_s;
    hold->is_late = now_s >= late_s(holding);

    /* Nobody leaves an engine's line for the model's, or the whole line would follow each time. */
    uint64_t chosen_id = engine_id(holding->survey->targets[holding->survey->chosen]->engine);
    bool is_bound = is_stuck(holding) || hold->engine_id == chosen_id;
    hold->engine_id = hold->reason == HOLD_BUSY && is_bound ? chosen_id : 0;
    hold->engine_count = (uint32_t)holding->request->pool->count;

    if (hold->reason == HOLD_BUSY && holding->is_told)
        order_by_objective(holding);
    else if (hold->reason != HOLD_BACKGROUND && holding->patience_s > 0)
        order_by_patience(holding);
}

/*
 * Moves on the time at which the next such request is due whether or not there is room. Replicas
 * divide the shares among themselves, and each clears its own line.
 */
static void use_share(const struct holding *holding)
{
    struct traffic *traffic = holding->traffic;
    double now_s = holding->request->now_s;
    double engines = (double)holding->request->pool->count / holding->survey->routers;
    if (holding->hold->is_background) {
        double gap_s = MAX(holding->prefill_s / background_share, holding->objective_s);
        traffic->next_background_s = now_s + gap_s / engines;
    } else if (holding->survey->is_cold) {
        double gap_s = MIN(holding->prefill_s / cold_share / engines,
                           line_pace * holding->survey->query.options->hold_max_s /
                               MAX(traffic->held[HOLD_CACHE], 1));
        double burst_s = cold_burst * holding->refill_s;
        double next_s = MAX(traffic->next_cold_s, now_s - burst_s) + gap_s;

        /* A replica's gaps are longer, so one router's limit would give each a whole share. */
        traffic->next_cold_s = MIN(next_s, now_s + burst_s * holding->survey->routers);
    }
}

bool survey_hold(struct survey *survey, const struct placement_request *request)
{
    const struct options *options = survey->query.options;
    struct hold *hold = request->hold;
    if (!hold || request->is_retry || !(request->policy->plans || hold->is_shared))
        return false;

    /* A finished prefill ties up blocks, so its decode leg asks beforehand and never waits. */
    if (request->prefilled && !request->is_dry_run)
        return false;

    const struct candidate *chosen = &survey->candidates[survey->chosen];
    struct holding holding = {survey, request, hold, &request->pool->model->traffic};
    double told_s = objectives_scale_s(placement_objectives(options, hold));
    holding.is_told = told_s > 0;
    holding.objective_s = holding.is_told ? told_s : usual_ttft_s(chosen);
    holding.patience_s = patience_s(&holding.traffic->patience, request->now_s);
    holding.prefill_s = candidate_prefill_s(&survey->query, chosen);
    holding.refill_s = survey->targets[survey->chosen]->capacity.tokens * chosen->token_s;

    /* The lines that share a prefix will follow its first, so that one needs the most room. */
    if (hold->is_background && !background_has_room(&holding))
        divert(survey, &holding, ROOM_IDLE);
    else if (is_overfull(&holding) || starts_prefix(&holding))
        divert(survey, &holding, ROOM_USUAL);

    if (hold->reason != HOLD_PLANNED) {
        hold->reason = hold->must_go ? HOLD_NONE : find_line(&holding);
        if (hold->reason != HOLD_NONE) {
            join_line(&holding);
            return true;
        }
        hold->planned_s = request->now_s;
        if (!request->is_dry_run)
            use_share(&holding);
    }

    /* A plan reserves no cache room, so the next of that line would count on the same room. */
    bool needs_room = survey->is_cold && holding.traffic->held[HOLD_CACHE] > 0;
    bool is_planned =
        !hold->must_go && !hold->is_background && !needs_room && survey_plan(survey, request);
    hold->reason = is_planned ? HOLD_PLANNED : HOLD_NONE;
    return is_planned;
}
