/* What an option is when neither a flag nor the file gives it: a variable, or else its default. */
#include "config/spec.h"

#include "base/system.h"

#include <stdlib.h>

static const double pod_shutdown_delay_s = 5;

/* Returns NO_SLICE if the variable is unset or blank. */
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

static void fit_to_surroundings(struct options *options, enum option option)
{
    /* A limit above the container's is useless, because the kernel would kill the process first. */
    unsigned percent = option_specs[option].memory_percent;
    if (percent > 0) {
        size_t *bytes = option_field(options, option);
        size_t share_mib = system_memory_bytes() * percent / 100 / MIB;
        *bytes = MIN(*bytes, MAX(share_mib, 1) * MIB);
    }

    /* A Service goes on sending to a pod for a moment after the pod has been told to stop. */
    if (option == OPTION_shutdown_delay_s && read_variable("KUBERNETES_SERVICE_HOST").data)
        options->shutdown_delay_s = pod_shutdown_delay_s;
}

bool option_fill_default(struct options *options, enum option option, struct problem *problem)
{
    const struct option_spec *spec = &option_specs[option];
    struct slice value = read_variable(spec->environment);
    if (value.data)
        return take_variable(options, option, spec->environment, value, problem);
    if (spec->is_guard && spec->environment && getenv(spec->environment))
        options->origins[option] = (struct option_origin){.name = spec->environment};

    bool is_stack = options->dialect == DIALECT_PRODUCTION_STACK;
    const char *initial = is_stack && spec->stack_default ? spec->stack_default : spec->initial;
    if (initial && !option_assign(options, option, slice_of(initial), problem))
        return false;
    fit_to_surroundings(options, option);
    return true;
}

bool options_fill_defaults(struct options *options, struct problem *problem)
{
    for (enum option option = 0; option < OPTION_COUNT; option++) {
        if (!options->given[option] && !option_fill_default(options, option, problem))
            return false;
    }

    if (options->dialect != DIALECT_PRODUCTION_STACK)
        follow_rust_log(options);
    return true;
}

/* Both replaced routers send OPENAI_API_KEY to the engines, but only if the fleet is split. */
bool options_fill_split_key(struct options *options, struct problem *problem)
{
    struct slice key = read_variable("OPENAI_API_KEY");
    if (!key.data || options->api_key || options->registration_address)
        return true;
    options_notice(options, "OPENAI_API_KEY is taken as the engines' key, for want of --api-key");
    options->lends_api_key |= !options->given[OPTION_lends_api_key];
    return take_variable(options, OPTION_api_key, "OPENAI_API_KEY", key, problem);
}
