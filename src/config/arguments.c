/* The command line: `--flag value`, `--flag=value`, and any unambiguous start of a flag. */
#include "config/spec.h"

static bool is_flag(const char *argument)
{
    return slice_starts_with(slice_of(argument), "--");
}

/* `previous` is the flag that came before it, or NULL. */
static bool refuse_stray(const char *argument, const struct option_spec *previous,
                         struct problem *problem)
{
    if (previous && previous->is_secret)
        problem_set(problem, "unexpected argument");
    else
        problem_set(problem, "unexpected argument '%s'", argument);
    if (!previous || argument[0] == '-')
        return problem_set(problem, "%s; a flag begins with --", problem->message);

    const char *takes = "one value";
    if (previous->kind->arity == TAKES_NOTHING)
        takes = "no value";
    if (previous->kind == &option_kind_list)
        takes = "one list, separated by commas without spaces";
    return problem_set(problem, "%s after --%s, which takes %s", problem->message, previous->flag,
                       takes);
}

bool options_read_arguments(struct options *options, int count, const char *const *arguments,
                            struct problem *problem)
{
    const struct option_spec *previous = NULL;
    for (int next = 0; next < count;) {
        struct slice value = slice_of(arguments[next++]);
        if (!slice_skip(&value, "--"))
            return refuse_stray(value.data, previous, problem);

        enum option option = OPTION_COUNT;
        if (!option_find_flag(slice_cut(&value, '='), &option, problem))
            return false;

        /* vllm-project/router's flag of this name is a switch. */
        bool has_value = value.data || (next < count && !is_flag(arguments[next]));
        if (option == OPTION_service_discovery && !has_value)
            option = OPTION_watches_pods;
        previous = &option_specs[option];
        if (option_specs[option].may_be_bare && !has_value)
            continue;
        if (options->given[option] && option_specs[option].kind == &option_kind_list)
            options_notice(options,
                           "--%s is repeated, and only the last counts; give one list, separated "
                           "by commas",
                           option_specs[option].flag);
        options->given[option] = true;

        enum option_arity arity = option_specs[option].kind->arity;
        if (!value.data && arity == TAKES_NOTHING)
            value = SLICE("true");
        if (!value.data && has_value)
            value = slice_of(arguments[next++]);
        if (!value.data)
            return problem_set(problem, "--%s needs a value", option_specs[option].flag);
        if (!option_assign(options, option, value, problem))
            return false;

        while (arity == TAKES_MANY && next < count && !is_flag(arguments[next])) {
            if (!option_assign(options, option, slice_of(arguments[next++]), problem))
                return false;
        }
    }
    return true;
}
