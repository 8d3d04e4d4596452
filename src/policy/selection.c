#include "policy/selection.h"

static const struct policy *adopt(struct policy_selection *selection, struct slice name,
                                  const char *flag, struct problem *problem)
{
    const struct policy *policy = policy_find(slice_trim(name), problem);
    if (policy)
        selection->needs |= policy->needs;
    else
        problem_set(problem, "%s: %s", flag, problem->message);
    return policy;
}

static bool add_exception(struct policy_selection *selection, const char *word,
                          struct problem *problem)
{
    /* A model's name may hold an equals sign, and a policy's never does. */
    const char *equals = strrchr(word, '=');
    if (!equals || equals == word)
        return problem_set(problem, "--model-policy cannot be '%s': write MODEL=POLICY", word);
    if (selection->exception_count == MODEL_POLICIES_MAX)
        return problem_set(problem, "--model-policy takes at most %d models", MODEL_POLICIES_MAX);

    size_t position = selection->exception_count++;
    selection->exceptions[position].model = slice_trim(slice_between(word, equals));
    selection->exceptions[position].policy =
        adopt(selection, slice_of(equals + 1), "--model-policy", problem);
    return selection->exceptions[position].policy != NULL;
}

bool policy_selection_read(struct policy_selection *selection, const struct options *options,
                           struct problem *problem)
{
    *selection = (struct policy_selection){0};
    selection->usual =
        adopt(selection, slice_of(options->policy), "--policy or --routing-logic", problem);
    if (!selection->usual)
        return false;

    const char *const names[] = {NULL, options->prefill_policy, options->decode_policy};
    const char *const flags[] = {NULL, "--prefill-policy", "--decode-policy"};
    for (enum stage stage = STAGE_PREFILL; stage <= STAGE_DECODE; stage++) {
        if (!names[stage])
            continue;
        selection->of_stage[stage] =
            adopt(selection, slice_of(names[stage]), flags[stage], problem);
        if (!selection->of_stage[stage])
            return false;
    }
    if (options->prefill_policy && options->decode_policy)
        selection->needs =
            selection->of_stage[STAGE_PREFILL]->needs | selection->of_stage[STAGE_DECODE]->needs;

    for (size_t i = 0; i < options->model_policies.count; i++) {
        if (!add_exception(selection, options->model_policies.items[i], problem))
            return false;
    }
    return true;
}

bool policy_selection_check(const struct policy_selection *selection, const struct options *options,
                            struct problem *problem)
{
    bool by_session = selection->usual == &policy_session ||
                      selection->of_stage[STAGE_PREFILL] == &policy_session ||
                      selection->of_stage[STAGE_DECODE] == &policy_session;
    for (size_t i = 0; i < selection->exception_count; i++) {
        const struct policy *policy = selection->exceptions[i].policy;
        by_session |= policy == &policy_session;
        if (policy->algorithm == ALGORITHM_disaggregated_prefill ||
            policy->algorithm == ALGORITHM_disaggregated_prefill_orchestrated)
            return problem_set(problem, "--model-policy cannot split the fleet for one model");
    }
    return !by_session || options->session_key ||
           problem_set(problem, "the session policy needs --session-key");
}

const struct policy *policy_select(const struct policy_selection *selection, struct slice model,
                                   enum stage stage)
{
    /* As with any repeated flag, the last wins. */
    for (size_t i = selection->exception_count; i-- > 0;) {
        if (slice_equal(selection->exceptions[i].model, model))
            return selection->exceptions[i].policy;
    }
    return selection->of_stage[stage] ? selection->of_stage[stage] : selection->usual;
}
