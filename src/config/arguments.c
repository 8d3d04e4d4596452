/* The command line: `--flag value`, `--flag=value`, and any unambiguous start of a flag. */
#include "config/spec.h"

enum {
    FLAG_BYTES_MAX = 80
};

static size_t edit_distance(struct slice typed, struct slice flag)
{
    size_t row[FLAG_BYTES_MAX + 1];
    typed = slice_first(typed, FLAG_BYTES_MAX);
    for (size_t i = 0; i <= typed.length; i++)
        row[i] = i;

    for (size_t j = 0; j < flag.length; j++) {
        size_t diagonal = row[0]++;
        for (size_t i = 1; i <= typed.length; i++) {
            size_t replaced = diagonal + (typed.data[i - 1] != flag.data[j]);
            size_t skipped = MIN(row[i], row[i - 1]) + 1;
            diagonal = row[i];
            row[i] = MIN(replaced, skipped);
        }
    }
    return row[typed.length];
}

/* Each option has two spellings, the second of which may be NULL. */
static const char *spelling(size_t position)
{
    const struct option_spec *spec = &option_specs[position / 2];
    return position % 2 ? spec->alias : spec->flag;
}

static bool refuse_unknown(struct slice name, struct problem *problem)
{
    const char *nearest = NULL;
    size_t least = name.length / 3 + 2;
    for (size_t i = 0; i < 2 * (size_t)OPTION_COUNT; i++) {
        size_t distance = spelling(i) ? edit_distance(name, slice_of(spelling(i))) : least;
        if (distance < least) {
            least = distance;
            nearest = spelling(i);
        }
    }
    if (!nearest)
        return problem_set(problem, "unknown flag --%.*s", SLICE_PRINT(name));
    return problem_set(problem, "unknown flag --%.*s; did you mean --%s?", SLICE_PRINT(name),
                       nearest);
}

static bool find_option(struct slice name, enum option *option, struct problem *problem)
{
    const char *first = NULL;
    const char *second = NULL;
    for (size_t i = 0; i < 2 * (size_t)OPTION_COUNT; i++) {
        struct slice flag = slice_of(spelling(i));
        if (!flag.data || !slice_equal(slice_first(flag, name.length), name))
            continue;

        if (flag.length == name.length) {
            *option = (enum option)(i / 2);
            return true;
        }
        if (!first) {
            *option = (enum option)(i / 2);
            first = flag.data;
        } else if (*option != i / 2) {
            second = flag.data;
        }
    }

    if (second)
        return problem_set(problem, "--%.*s is ambiguous: it could be --%s or --%s",
                           SLICE_PRINT(name), first, second);
    return first || refuse_unknown(name, problem);
}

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
        if (!find_option(slice_cut(&value, '='), &option, problem))
            return false;

        /* vllm-project/router's flag of this name is a switch. */
        bool has_value = value.data || (next < count && !is_flag(arguments[next]));
        if (option == OPTION_service_discovery && !has_value)
            option = OPTION_watches_pods;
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
