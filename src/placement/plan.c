/*
 * An engine serves prompts in the order that it gets them, and each stalls the replies under way.
 * So a long prefill is held until its engine is free, and a little longer if that lets young
 * replies bank some slack. Sent sooner, it would start no sooner, and would leave them no pause.
 */
#include "placement/survey.h"

/* These six are shares of the first-token objective. A prefill this brief goes at once. */
static const double brief = 0.045;

/* Once its first token is forecast this late, a request waits for no other that is held. */
static const double urgent = 0.8;

/* It then goes when this little of the backlog is left, so that the engine does not run dry. */
static const double nearly_free = 0.01;

/* No plan outlasts this, so none starves. */
static const double hold_max = 2;

/* Bounds on the time from one placing of a held request to the next. The first is also a pause. */
static const double look_min = 0.01;
static const double look_max = 0.025;

/*
 * The misses that a pause must prevent, for each first-token objective of engine time it takes, if
 * the request is only just in time. The price rises with the wait, which keeps the tail short.
 */
static const double pause_price = 5;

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
    const struct candidate *candidate = &survey->candidates[survey->chosen];
    double objective_s = survey->query.objectives.ttft_s;

    /* It must still be in time when it is next placed. */
    double share = candidate->ttft_s / objective_s;
    if (share <= 1 && share + look_max > 1)
        return false;

    double spared =
        candidate->harm - survey_harm(survey, survey->chosen, look_min * objective_s, now_s);
    return spared > pause_price * look_min * share;
}

/* Only behind a long prefill of our own: brief ones and other clients' could overtake for ever. */
static bool urgent_one_waits(const struct candidate *candidate, const struct load *load,
                             double objective_s)
{
    if (load->backlogged == 0 || candidate->wait_s <= nearly_free * objective_s ||
        candidate->backlog_tokens > (double)load->backlog_tokens)
        return false;
    const struct lease *oldest = CONTAINER_OF(load->backlog.next, struct lease, backlog);
    return oldest->backlog_tokens * candidate->token_s >= brief * objective_s;
}

bool survey_plan(const struct survey *survey, const struct placement_request *request)
{
    double objective_s = survey->query.objectives.ttft_s;
    struct hold *hold = request->hold;
    if (objective_s == 0 || !request->policy->plans || request->is_pinned)
        return false;

    const struct candidate *candidate = &survey->candidates[survey->chosen];
    double prefill_s = candidate_prefill_s(&survey->query, candidate);
    double ends_s = hold->planned_s + hold_max * objective_s;
    if (prefill_s < brief * objective_s || request->now_s >= ends_s)
        return false;

    /* Whoever must start soonest goes first. */
    struct target *target = survey->targets[survey->chosen];
    double turn = hold->arrived_s - prefill_s;
    struct held_work held = held_work(&target->load, turn);
    bool is_urgent = candidate->ttft_s > urgent * objective_s;
    double busy_s = candidate->wait_s + (is_urgent ? 0 : held.ahead_s);
    bool must_wait = is_urgent ? urgent_one_waits(candidate, &target->load, objective_s)
                               : busy_s > 0 || target->load.backlogged > 0;
    if (held.count == PLANNED_MAX || !(must_wait || pause_pays(survey, request->now_s)))
        return false;

    if (request->is_dry_run)
        return true;

    double look_s = MIN(MAX(busy_s, look_min * objective_s), look_max * objective_s);
    hold->until_s = MIN(request->now_s + look_s, ends_s);
    hold->turn = turn;
    hold->prefill_s = prefill_s;
    hold->target = target;
    engine_retain(target->engine);
    list_append(&target->load.holds, &hold->link);
    return true;
}

void hold_release(struct hold *hold, struct lease_table *lease_table)
{
    if (!hold || !hold->target)
        return;
    pthread_mutex_lock(&lease_table->lock);
    list_remove(&hold->link);
    pthread_mutex_unlock(&lease_table->lock);
    engine_release(hold->target->engine);
    hold->target = NULL;
}
