#include "placement/survey.h"

#include <math.h>

const char *exclusion_name(enum exclusion exclusion)
{
#define AS_NAME(identifier, name) name,
    static const char *const names[] = {EXCLUSIONS(AS_NAME)};
    return names[exclusion];
}

void explanation_begin(struct explanation *explanation)
{
    if (explanation)
        memset(explanation, 0, offsetof(struct explanation, weighed));
}

void explanation_exclude(struct explanation *explanation, const struct target *target,
                         enum exclusion exclusion)
{
    if (!explanation)
        return;
    explanation->excluded[exclusion]++;

    /* In a split fleet, the other role would crowd out those that an operator is looking for. */
    if (exclusion != EXCLUSION_ROLE && explanation->left_out_count < LEFT_OUT_MAX)
        explanation->left_out[explanation->left_out_count++] =
            (struct excluded_target){target, exclusion};
}

static struct weighed_target describe(const struct survey *survey, const struct policy *policy,
                                      size_t position)
{
    const struct candidate *candidate = &survey->candidates[position];
    const struct target *target = survey->targets[position];
    struct weighed_target weighed = {
        .target = target,
        .source = survey->needs & NEEDS_CACHE ? survey->sources[position] : NULL,
        .cached_tokens = candidate->cached_tokens,
        .in_flight = candidate->in_flight - candidate->failure_requests,
        .failure_requests = candidate->failure_requests,
        .failure_tokens = (uint32_t)candidate->failure_tokens,
        .unseen_tokens = policy->has_costs ? candidate->unseen_tokens : 0,
        .backlog_tokens =
            policy->ignores_load ? NAN : candidate->backlog_tokens - candidate->failure_tokens,
        .cost_s = policy->has_costs ? survey->query.costs_s[position] : NAN,
    };
    if (policy->ignores_load)
        weighed.in_flight += target->load.in_flight + target->peers.in_flight;
    return weighed;
}

static bool is_better(const struct weighed_target *one, const struct weighed_target *other)
{
    if (!isnan(one->cost_s))
        return one->cost_s < other->cost_s;
    if (one->cached_tokens != other->cached_tokens)
        return one->cached_tokens > other->cached_tokens;
    return one->in_flight < other->in_flight;
}

/* Keeps those from `first_open` on in order. */
static void rank(struct explanation *explanation, struct weighed_target weighed,
                 uint32_t first_open)
{
    uint32_t place = explanation->weighed_count;
    for (; place > first_open && is_better(&weighed, &explanation->weighed[place - 1]); place--) {
        if (place < WEIGHED_MAX)
            explanation->weighed[place] = explanation->weighed[place - 1];
    }
    if (place < WEIGHED_MAX)
        explanation->weighed[place] = weighed;
    explanation->weighed_count = MIN(explanation->weighed_count + 1, WEIGHED_MAX);
}

void survey_explain(const struct survey *survey, const struct placement_request *request,
                    const struct lease *lease)
{
    struct explanation *explanation = request->explanation;
    if (!explanation)
        return;
    explanation->decision = lease->decision;
    explanation->was_looked_up = survey->needs & NEEDS_CACHE;
    explanation->prompt_tokens = survey->query.prompt_tokens;
    explanation->candidate_count = (uint32_t)survey->query.count;

    /* If the best holder lost, that is what most needs explaining, however far behind it came. */
    size_t holder = survey->chosen;
    for (size_t i = 0; i < survey->query.count; i++) {
        if (survey->candidates[i].cached_tokens > survey->candidates[holder].cached_tokens)
            holder = i;
    }
    rank(explanation, describe(survey, request->policy, survey->chosen), 0);
    if (request->policy->ignores_load && !request->is_dry_run)
        explanation->weighed[0].in_flight--; /* It was read after the lease was taken. */
    if (holder != survey->chosen)
        rank(explanation, describe(survey, request->policy, holder), 1);

    uint32_t first_open = explanation->weighed_count;
    for (size_t i = 0; i < survey->query.count; i++) {
        if (i != survey->chosen && i != holder)
            rank(explanation, describe(survey, request->policy, i), first_open);
    }
}
