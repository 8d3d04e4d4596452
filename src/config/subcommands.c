#include "config/subcommands.h"

#include "config/spec.h"

#include <stdio.h>

/* Options are not complete without engines, but simulated engines have no addresses yet. */
static const char *const placeholder_engines = "--worker-urls=http://unused";

static bool is_simulated(enum option option)
{
    return option_specs[option].policies || option == OPTION_policy ||
           option == OPTION_index_bytes || option == OPTION_holdings_bytes ||
           option == OPTION_engine_cache_tokens || option == OPTION_rate_window_s ||
           option == OPTION_hold_max_s || option == OPTION_queue_timeout_s;
}

/* These flags are no error, so that a router's whole command line can be given as it stands. */
static void drop_unsimulated(struct options *router)
{
    for (enum option option = 0; option < OPTION_COUNT; option++) {
        if (!router->given[option] || is_simulated(option))
            continue;
        fprintf(stderr, "kvroute: --%s has no effect on a simulation\n", option_specs[option].flag);
        option_unset(router, option);
    }
}

/* A router takes the last --policy without complaint, so a simulation only warns. */
static void warn_of_repeated_policy(int count, const char *const *arguments)
{
    size_t mentions = 0;
    for (int i = 0; i < count; i++) {
        struct slice rest = slice_of(arguments[i]);
        struct slice name = slice_cut(&rest, '=');
        enum option option;
        struct problem unused;
        mentions += slice_skip(&name, "--") && option_find_flag(name, &option, &unused) &&
                    option == OPTION_policy;
    }
    if (mentions > 1)
        fputs("kvroute: --policy is repeated, and only the last counts; to compare policies, "
              "separate them by commas\n",
              stderr);
}

bool options_complete_for_simulation(struct options *options, int count,
                                     const char *const *arguments, struct problem *problem)
{
    warn_of_repeated_policy(count, arguments);
    drop_unsimulated(options);
    return options_read_arguments(options, 1, &placeholder_engines, problem) &&
           options_complete(options, problem);
}

bool options_prepare_for_demo(struct options *options, bool split, struct problem *problem)
{
    static const enum option ours[] = {
        OPTION_worker_urls,
        OPTION_service_discovery,
        OPTION_static_backends,
        OPTION_static_models,
        OPTION_prefill_urls,
        OPTION_decode_urls,
        OPTION_registration_address,
        OPTION_policy,
        OPTION_prefill_policy,
        OPTION_decode_policy,
        OPTION_yaml_path,
        OPTION_json_path,
    };
    for (size_t i = 0; i < COUNT_OF(ours); i++) {
        if (options->given[ours[i]])
            return problem_set(problem, "the demo brings its own engines and policies; to name "
                                        "yours, run kvroute without 'demo'");
    }
    if (options->split_vllm || options->split_sglang || options->given[OPTION_connector])
        return problem_set(problem, "the demo brings its own engines, which transfer by NIXL "
                                    "alone; for prefill and decode, give it --split");

    const char *implied[6];
    int count = 0;
    if (split) {
        implied[count++] = "--vllm-pd-disaggregation";
        implied[count++] = "--prefill=http://unused";
        implied[count++] = "--decode=http://unused";
    } else {
        implied[count++] = placeholder_engines;
    }
    if (!options->given[OPTION_decision_headers])
        implied[count++] = "--decision-headers";
    if (!options->given[OPTION_log_level])
        implied[count++] = "--log-level=warning";
    if (!options->given[OPTION_prometheus_port])
        implied[count++] = "--prometheus-port=0"; /* This leaves the usual port to a real router. */
    return options_read_arguments(options, count, implied, problem);
}

bool options_are_untouched(const struct options *options)
{
    return !memchr(options->given, true, sizeof options->given);
}
