/*
 * How far each engine has got with its prefills, and what a placement would do to the operator's
 * objectives.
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

/* About what an engine prefills in one step. Less has no progress to follow, and is no streak. */
static const double step_tokens = 2048;

/* Of the prompts in a backlog, only this many of the latest are weighed one by one. */
static const uint32_t weighed_prompts_max = 4;

/* A fleet that prefills for this share of its time is near its limit. */
static const double near_limit_duty = 0.5;

/* Pauses are worth planning only where a prefill makes replies this many times slower. */
static const double marked_stall = 3;

/* To a tenant that floods, a miss by a tenant within its share counts as this many of its own. */
static const double bystander_weight = 25;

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

/* A request that has missed one objective cannot be made to miss by the other. */
static double miss_weight(const struct survey *survey, const struct lease *lease,
                          double first_token_s)
{
    double objective_s = survey->query.objectives.ttft_s;
    if (lease->is_background || (objective_s > 0 && first_token_s - lease->arrived_s > objective_s))
        return 0;
    return survey->is_flooding && !lease->is_flooding ? bystander_weight : 1;
}

/* These replies will begin with no slack, and be stalled already by the prompts behind them. */
static double harm_to_backlog(const struct survey *survey, size_t position,
                              const struct stall *stall, double now_s)
{
    const struct candidate *candidate = &survey->candidates[position];
    const struct list *backlog = &survey->targets[position]->load.backlog;
    double harm = 0;
    double behind_s = 0;
    uint32_t weighed = 0;
    for (struct list *link = backlog->previous; link != backlog && weighed < weighed_prompts_max;
         link = link->previous) {
        const struct lease *lease = CONTAINER_OF(link, struct lease, backlog);
        harm += miss_weight(survey, lease, now_s + candidate->wait_s - behind_s) *
                risk(stall, 0, 0, behind_s);
        behind_s += lease->backlog_tokens * candidate->token_s;
        weighed++;
    }
    if (candidate->prefilling > weighed)
        harm += (candidate->prefilling - weighed) *
                risk(stall, 0, 0, (behind_s + candidate->wait_s) / 2);
    return harm;
}

double survey_harm(const struct survey *survey, size_t position, double pause_s, double now_s)
{
    const struct candidate *candidate = &survey->candidates[position];
    const struct load *load = &survey->targets[position]->load;
    double objective_s = survey->query.objectives.tpot_s;
    if (objective_s == 0 || load->pace.step_s.value == 0 || load->pace.stall_s.value <= objective_s)
        return 0;
    struct stall stall = {objective_s, MIN(load->pace.step_s.value, 0.75 * objective_s),
                          load->pace.stall_s.value, pause_s,
                          candidate_prefill_s(&survey->query, candidate)};

    double harm = harm_to_backlog(survey, position, &stall, now_s);

    /* The young are most at risk. Among the old, one stands for several. */
    for (uint32_t younger = 0, group; younger < load->reply_count; younger += group) {
        group = MIN(1 + younger / 4, load->reply_count - younger);
        const struct lease *lease = load->replies[load->reply_count - 1 - younger - group / 2];
        double tokens = atomic_load_explicit(&lease->later_tokens, memory_order_relaxed);
        harm += group * miss_weight(survey, lease, lease->first_token_s) *
                risk(&stall, tokens, now_s - lease->first_token_s, candidate->wait_s);
    }
    return harm;
}

/* The oldest prompt is taken to be under way; once it is overdue, to be ever further from done. */
static double served_s(const struct load *load, double token_s, double now_s)
{
    if (list_is_empty(&load->backlog))
        return 0;
    const struct lease *oldest = CONTAINER_OF(load->backlog.next, struct lease, backlog);
    if (oldest->backlog_tokens < step_tokens)
        return 0;
    double whole_s = oldest->backlog_tokens * token_s;
    double spent_s = now_s - load->serving_since_s;
    return MAX(MIN(spent_s, whole_s - (spent_s - whole_s) / 2), 0);
}

/*
 * Near its limit, a fleet serves more requests well if long prefills leave pauses for the replies
 * under way. So with no objective given, it plans for ones that follow from the engines' own speed:
 * the time of a long prompt, and a token halfway between a free step and a stalled one. Where the
 * caches are the limit, a delay would only add to evictions.
 */
static struct objectives usual_objectives(struct survey *survey,
                                          const struct placement_request *request)
{
    struct objectives none = {0};
    double scale_s = usual_ttft_s(&survey->candidates[0]);
    double duty = duty_of(&request->pool->model->traffic.duty, scale_s, request->now_s);
    survey->is_near_limit = duty >= near_limit_duty;
    if (!survey->is_near_limit || request->pool->model->traffic.held[HOLD_CACHE] > 0)
        return none;

    double step_s = 0;
    double stall_s = 0;
    double timed = 0;
    for (size_t i = 0; i < survey->query.count; i++) {
        const struct pace *pace = &survey->targets[i]->load.pace;
        if (pace->step_s.value > 0 && pace->stall_s.value > 0) {
            step_s += pace->step_s.value;
            stall_s += pace->stall_s.value;
            timed++;
        }
    }
    if (stall_s <= marked_stall * step_s)
        return none;
    return (struct objectives){scale_s, (step_s + stall_s) / timed / 2};
}

void survey_forecast(struct survey *survey, const struct placement_request *request)
{
    if (!request->policy->plans || survey->query.stage != STAGE_WHOLE)
        return;
    if (objectives_scale_s(survey->query.objectives) == 0)
        survey->query.objectives = usual_objectives(survey, request);
    bool has_objective = objectives_scale_s(survey->query.objectives) > 0;
    survey->is_flooding = request->hold && request->hold->is_flooding;
    double waited_s = request->hold ? request->now_s - request->hold->arrived_s : 0;

    for (size_t i = 0; i < survey->query.count; i++) {
        struct candidate *candidate = &survey->candidates[i];
        const struct load *load = &survey->targets[i]->load;
        candidate->wait_s -= served_s(load, candidate->token_s, request->now_s);
        candidate->streak_tokens = MAX(load_streak_tokens(load, request->now_s) - step_tokens, 0);
        if (!has_objective)
            continue;
        candidate->held_s = held_work(load, INFINITY).ahead_s;
        candidate->harm = survey_harm(survey, i, 0, request->now_s);
        candidate->ttft_s =
            waited_s + candidate->wait_s + candidate_prefill_s(&survey->query, candidate);
    }
}
