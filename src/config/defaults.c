/* What an option is when neither a flag nor the file gives it: a variable, or else its default. */
#include "config/spec.h"

#include <stdlib.h>

/* Absent if the variable is unset or blank. */
static struct slice read_variable(const char *name)
{
    struct slice value = slice_of(name ? getenv(name) : NULL);
    return value.data && slice_trim(value).length > 0 ? value : NO_SLICE;
}

static bool take_variable(struct options *options, enum option option, const char *name,
                          struct slice value, struct problem *problem)
{
    options->origins[option] = (struct option_origin){.name = name};
    return option_assign(options, option, value, problem);
}

/* RUST_LOG is a list of LEVEL and MODULE=LEVEL. Only a level for the whole router can apply. */
static void follow_rust_log(struct options *options)
{
    struct slice general = NO_SLICE;
    struct slice own = NO_SLICE;
    for (struct slice rest = read_variable("RUST_LOG"); rest.data;) {
        struct slice directive = slice_trim(slice_cut(&rest, ','));
        if (slice_skip(&directive, "vllm_router_rs="))
            own = directive;
        else if (directive.length > 0 && !slice_find(directive, SLICE("=")))
            general = directive;
    }

    struct slice level = own.data ? own : general;
    if (slice_is_caseless(level, "off"))
        level = SLICE("critical");

    struct problem unused;
    if (level.data && option_assign(options, OPTION_log_level, level, &unused))
        options->origins[OPTION_log_level] = (struct option_origin){.name = "RUST_LOG"};
    else if (read_variable("RUST_LOG").data)
        options_notice(options, "RUST_LOG has no effect. It gives no level for the whole router.");
}

bool options_fill_defaults(struct options *options, struct problem *problem)
{
    bool is_stack = options->dialect == DIALECT_PRODUCTION_STACK;
    for (enum option option = 0; option < OPTION_COUNT; option++) {
        const struct option_spec *spec = &option_specs[option];
        if (options->given[option])
            continue;

        struct slice value = read_variable(spec->environment);
        const char *initial = is_stack && spec->stack_default ? spec->stack_default : spec->initial;
        if (value.data ? !take_variable(options, option, spec->environment, value, problem)
                       : initial && !option_assign(options, option, slice_of(initial), problem))
            return false;
    }

    if (!is_stack)
        follow_rust_log(options);
    return true;
}

/* Both replaced routers send this variable to the engines of a split fleet, and to no others. */
bool options_fill_split_key(struct options *options, struct problem *problem)
{
    struct slice key = read_variable("OPENAI_API_KEY");
    if (!key.data || options->api_key || options->registration_address)
        return true;
    options_notice(options, "OPENAI_API_KEY is taken as the engines' key, for want of --api-key");
    return take_variable(options, OPTION_api_key, "OPENAI_API_KEY", key, problem);
}
