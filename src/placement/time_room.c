#include "placement/time_room.h"

#include "placement/patience.h"
#include "placement/window.h"

#include <math.h>

/* Times in this file are multiples of the first-token objective. */
static const struct {
    double work; /* The most prefill that may have been sent to the engine, or planned for it. */
    double harm; /* The most replies that the request may push past the per-token objective. */
} limits[] = {
    [ROOM_QUIET] = {0.3, INFINITY},
    [ROOM_USUAL] = {0.2, INFINITY},
    [ROOM_SPARE] = {0.02, 0.5},
    [ROOM_IDLE] = {0.02, 0.02},
};

/* The background counts as alone once no other request has come for this long. */
static const double quiet_after = 2;

/* Otherwise it takes an engine only while more than this share of them are free. */
static const double free_share_min = 0.25;

/* A request is tied to its engine by a cached prefix that saves this much. */
static const double tie_min = 0.02;

/* A policy that ignores backlogs, or a job's tied line, may use this many times the room. */
static const double chosen_fullness_max = 2;

void survey_windows(struct survey *survey, const struct placement_request *request)
{
    if (!request->hold)
        return;
    bool is_strict = placement_keeps_order(survey->query.options, request->hold);
    if (!is_strict && patience_s(&request->pool->model->traffic.patience, request->now_s) == 0)
        return;

    for (size_t i = 0; i < survey->query.count; i++) {
        const struct target *target = survey->targets[i];
        survey->candidates[i].window_share = MAX(
            window_fullness(target, request->hold->is_shared),
            is_strict ? window_silence(&target->load, survey->query.options, request->now_s) : 0);
    }
}

static bool is_alone(const struct holding *holding)
{
    double quiet_s = holding->request->now_s - holding->traffic->foreground_s;
    return holding->hold->is_background && quiet_s > quiet_after * holding->objective_s;
}

/* The most of a target's backlog that can be the prefill of this request's own prefix. */
static uint32_t own_prefix_tokens(const struct survey *survey, size_t position)
{
    uint32_t longest = 0;
    LIST_EACH (link, &survey->targets[position]->load.backlog)
        longest = MAX(longest, CONTAINER_OF(link, struct lease, backlog)->backlog_tokens);
    return MIN(longest, survey->candidates[position].cached_tokens);
}

/* One means that the candidate has just no room. */
static double fullness(const struct holding *holding, size_t position, enum room room)
{
    const struct candidate *candidate = &holding->survey->candidates[position];
    if (!holding->is_told && !holding->hold->is_shared)
        return candidate->window_share;
    double work_s =
        candidate->wait_s + candidate->held_s - candidate->failure_tokens * candidate->token_s;

    /* A long prefix fills an engine alone, and would drive the lines that share it elsewhere. */
    if (candidate->cached_tokens > 0 && is_alone(holding))
        work_s -= own_prefix_tokens(holding->survey, position) * candidate->token_s;
    return MAX(candidate->window_share, work_s / (limits[room].work * holding->objective_s));
}

static bool is_tied(const struct holding *holding, const struct candidate *other)
{
    double saved_s = candidate_prefill_s(&holding->survey->query, other) - holding->prefill_s;
    return saved_s >= tie_min * holding->objective_s;
}

bool is_overfull(const struct holding *holding)
{
    return !holding->request->policy->plans &&
           fullness(holding, holding->survey->chosen, ROOM_USUAL) > chosen_fullness_max;
}

/* Other policies' choices all count as ties. */
static bool another_has_room(const struct holding *holding, enum room room)
{
    const struct survey *survey = holding->survey;
    for (size_t i = 0; i < survey->query.count; i++) {
        const struct candidate *other = &survey->candidates[i];
        if ((!holding->request->policy->plans || is_tied(holding, other)) &&
            other->failure_requests == 0 && fullness(holding, i, room) < 1)
            return true;
    }
    return false;
}

/*
 * A request that is tied to a busy engine would hold up the whole line. So it goes once any engine
 * has room, and the next request takes that room.
 */
bool has_room(const struct holding *holding, enum room room)
{
    const struct survey *survey = holding->survey;
    if (survey->candidates[survey->chosen].harm > limits[room].harm || is_overfull(holding))
        return false;
    return fullness(holding, survey->chosen, room) < 1 || another_has_room(holding, room);
}

bool is_stuck(const struct holding *holding)
{
    return is_overfull(holding) && another_has_room(holding, ROOM_USUAL);
}

bool starts_prefix(const struct holding *holding)
{
    const struct survey *survey = holding->survey;
    double saved_s =
        survey->query.longest_match_tokens * survey->candidates[survey->chosen].token_s;
    return holding->hold->is_batch && is_alone(holding) && saved_s < tie_min * holding->objective_s;
}

void divert(struct survey *survey, struct holding *holding, enum room room)
{
    if (survey->keeps_session || (survey->needs & (NEEDS_HASH_KEY | NEEDS_PRIORITY)))
        return;
    size_t best = survey->chosen;
    double least = 1;
    for (size_t i = 0; i < survey->query.count; i++) {
        const struct candidate *other = &survey->candidates[i];
        double full = fullness(holding, i, room);
        if (full < least && other->failure_requests == 0 && other->harm <= limits[room].harm &&
            (holding->hold->is_background || !is_tied(holding, other))) {
            least = full;
            best = i;
        }
    }
    survey->chosen = best;
    holding->prefill_s = candidate_prefill_s(&survey->query, &survey->candidates[best]);
}

/*
 * Lines with one prefix come together, and a queue on one engine costs less than a copy on each.
 * But while other requests are about, nothing may queue and some engines must stay free for them.
 */
bool background_has_room(const struct holding *holding)
{
    const struct survey *survey = holding->survey;
    if (survey->candidates[survey->chosen].harm > limits[ROOM_IDLE].harm)
        return false;
    if (is_alone(holding))
        return fullness(holding, survey->chosen, ROOM_QUIET) < chosen_fullness_max &&
               has_room(holding, ROOM_USUAL);

    double free_engines = 0;
    for (size_t i = 0; i < survey->query.count; i++)
        free_engines += fullness(holding, i, ROOM_IDLE) < 1;
    return free_engines > free_share_min * (double)survey->query.count &&
           fullness(holding, survey->chosen, ROOM_IDLE) < 1;
}
