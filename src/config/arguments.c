/* The command line: `--flag value`, `--flag=value`, and any unambiguous start of a flag. */
#include "config/spec.h"

static bool is_flag(const char *argument)
{
    return slice_starts_with(slice_of(argument), "--");
}

bool options_read_arguments(struct options *options, int count, const char *const *arguments,
                            struct problem *problem)
{
    for (int next = 0; next < count;) {
        struct slice value = slice_of(arguments[next++]);
        if (!slice_skip(&value, "--"))
            return problem_set(problem, "unexpected argument '%s'", value.data);

        enum option option = OPTION_COUNT;
        if (!option_find_flag(slice_cut(&value, '='), &option, problem))
            return false;

        /* vllm-project/router's flag of this name is a switch. */
        bool has_value = value.data || (next < count && !is_flag(arguments[next]));
        if (option == OPTION_service_discovery && !has_value)
            option = OPTION_watches_pods;
        if (option_specs[option].may_be_bare && !has_value)
            continue;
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
