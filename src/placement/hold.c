/*
 * An engine serves prompts in the order that it gets them, and each stalls the replies under way.
 * So a long prefill is held until its engine is free, and a little longer if that lets young
 * replies bank some slack. Each hold ends by a time that the objective sets, so none starves.
 */
#include "placement/survey.h"

/*
 * These five are shares of the first-token objective. A hold ends when the first token is forecast
 * for `in_time` or, if it can no longer meet the objective, for `overdue`.
 */
static const double in_time = 0.9;
static const double overdue = 1.6;

/* A prefill this brief goes at once. */
static const double brief = 0.03;

/* Bounds on the time from one placing of a held request to the next. */
static const double look_min = 0.01;
static const double look_max = 0.05;

/* The misses that a pause must prevent, for each first-token objective of engine time it takes. */
static const double pause_price = 3;

struct held_work held_work(const struct load *load, double turn)
{
    struct held_work work = {0};
    LIST_EACH (link, &load->holds) {
        const struct hold *hold = CONTAINER_OF(link, struct hold, link);
        work.count++;
        work.ahead_s += hold->turn <= turn ? hold->prefill_s : 0;
    }
    return work;
}

static bool pause_pays(const struct survey *survey, double now_s)
{
    const struct options *options = survey->query.options;
    double pause_s = options->tpot_objective_s;
    double spared = survey->candidates[survey->chosen].harm -
                    survey_harm(survey, survey->chosen, pause_s, now_s);
    return spared * options->ttft_objective_s > pause_price * pause_s;
}

bool survey_hold(const struct survey *survey, const struct placement_request *request)
{
    double objective_s = survey->query.options->ttft_objective_s;
    struct hold *hold = request->hold;
    if (objective_s == 0 || !hold || !request->policy->plans || request->is_retry ||
        request->is_pinned)
        return false;

    const struct candidate *candidate = &survey->candidates[survey->chosen];
    double prefill_s = candidate_prefill_s(&survey->query, candidate);
    bool is_late = candidate->ttft_s > objective_s;
    double slack_s = (is_late ? overdue : in_time) * objective_s - candidate->ttft_s;
    if (slack_s <= 0 || prefill_s < brief * objective_s)
        return false;

    /* Whoever must start soonest goes first. */
    struct target *target = survey->targets[survey->chosen];
    double turn = hold->arrived_s - prefill_s;
    struct held_work held = held_work(&target->load, turn);
    double busy_s = candidate->wait_s + held.ahead_s;
    bool is_free = busy_s <= 0 && target->load.backlogged == 0;
    if (held.count == HOLDS_MAX || (is_free && (is_late || !pause_pays(survey, request->now_s))))
        return false;

    if (request->is_rehearsal)
        return true;

    double look_s = MIN(MAX(MIN(busy_s, slack_s), look_min * objective_s), look_max * objective_s);
    hold->until_s = request->now_s + look_s;
    hold->turn = turn;
    hold->prefill_s = prefill_s;
    hold->target = target;
    engine_retain(target->engine);
    list_append(&target->load.holds, &hold->link);
    return true;
}

void hold_release(struct hold *hold, struct lessor *lessor)
{
    if (!hold || !hold->target)
        return;
    pthread_mutex_lock(&lessor->lock);
    list_remove(&hold->link);
    pthread_mutex_unlock(&lessor->lock);
    engine_release(hold->target->engine);
    hold->target = NULL;
}
