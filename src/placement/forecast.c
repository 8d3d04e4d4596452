/*
 * What a placement would do to the operator's objectives.
 *
 * A reply meets the per-token objective if it ends with slack: the objective times its tokens, less
 * the time that they took. Slack falls while the engine prefills, and grows again afterwards:
 *
 *     slack |   /\              /      A reply misses if it ends while below the line.
 *           |  /  \  prefill   /       A longer prefill widens that stretch, and the
 *         0 +-/----\----------/---     chance of ending in the added part is the harm.
 *           |       \________/  tokens
 */
#include "placement/survey.h"

#include <math.h>

/* A reply that has made m tokens makes x more with chance (this + m) / (this + m + x). */
static const double reply_tokens = 40;

/* What one prefill does to a target's replies, if they first get a pause. */
struct stall {
    double objective_s;
    double step_s;
    double stalled_step_s;
    double pause_s;
    double prefill_s;
};

/* How many more tokens a reply must make to be safe from a stall that begins now. */
static double tokens_to_safety(const struct stall *stall, double slack_s, double length_s)
{
    double stalled_tokens = length_s / stall->stalled_step_s;
    double deficit_s = length_s - stalled_tokens * stall->objective_s - slack_s;
    if (deficit_s <= 0)
        return slack_s / (stall->stalled_step_s - stall->objective_s);
    return stalled_tokens + deficit_s / (stall->objective_s - stall->step_s);
}

static double risk(const struct stall *stall, double tokens, double age_s, double wait_s)
{
    double paused_tokens = stall->pause_s / stall->step_s;
    double slack_s = (tokens + paused_tokens) * stall->objective_s - age_s - stall->pause_s;
    double life = reply_tokens + tokens;
    double without = life + paused_tokens + tokens_to_safety(stall, slack_s, wait_s);
    double with =
        life + paused_tokens + tokens_to_safety(stall, slack_s, wait_s + stall->prefill_s);
    return life * (with - without) / (with * without);
}

double survey_harm(const struct survey *survey, size_t position, double pause_s, double now_s)
{
    const struct candidate *candidate = &survey->candidates[position];
    const struct load *load = &survey->targets[position]->load;
    double objective_s = survey->query.options->tpot_objective_s;
    if (objective_s == 0 || load->pace.step_s.value == 0 || load->pace.stall_s.value <= objective_s)
        return 0;
    struct stall stall = {objective_s, MIN(load->pace.step_s.value, 0.75 * objective_s),
                          load->pace.stall_s.value, pause_s,
                          candidate_prefill_s(&survey->query, candidate)};

    /* Those in the backlog will have no slack at all, and the last of them no other stall. */
    double harm = 0;
    if (candidate->prefilling > 0)
        harm = risk(&stall, 0, 0, 0) +
               (candidate->prefilling - 1) * risk(&stall, 0, 0, candidate->wait_s / 2);

    /* The young are most at risk. Among the old, one stands for several. */
    for (uint32_t younger = 0, group; younger < load->reply_count; younger += group) {
        group = MIN(1 + younger / 4, load->reply_count - younger);
        const struct lease *lease = load->replies[load->reply_count - 1 - younger - group / 2];
        double tokens = atomic_load_explicit(&lease->later_tokens, memory_order_relaxed);
        harm += group * risk(&stall, tokens, now_s - lease->first_token_s, candidate->wait_s);
    }
    return harm;
}

/* The oldest prompt is taken to be under way; once it is overdue, to be ever further from done. */
static double served_s(const struct load *load, double token_s, double now_s)
{
    if (list_is_empty(&load->backlog))
        return 0;
    const struct lease *oldest = CONTAINER_OF(load->backlog.next, struct lease, backlog);
    double whole_s = oldest->backlog_tokens * token_s;
    double spent_s = now_s - load->serving_since_s;
    return MAX(MIN(spent_s, whole_s - (spent_s - whole_s) / 2), 0);
}

void survey_forecast(struct survey *survey, const struct placement_request *request)
{
    const struct options *options = survey->query.options;
    if (!request->policy->plans || survey->query.stage != STAGE_WHOLE ||
        (options->ttft_objective_s == 0 && options->tpot_objective_s == 0))
        return;
    double waited_s = request->hold ? request->now_s - request->hold->arrived_s : 0;

    for (size_t i = 0; i < survey->query.count; i++) {
        struct candidate *candidate = &survey->candidates[i];
        const struct load *load = &survey->targets[i]->load;
        candidate->wait_s -= served_s(load, candidate->token_s, request->now_s);
        candidate->held_s = held_work(load, INFINITY).ahead_s;
        candidate->harm = survey_harm(survey, i, 0, request->now_s);
        candidate->ttft_s =
            waited_s + candidate->wait_s + candidate_prefill_s(&survey->query, candidate);
    }
}
