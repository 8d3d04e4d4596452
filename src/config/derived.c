/* Turns the dialect, and which options were given, into settings that say what the router does. */
#include "config/spec.h"

/* This outlasts the gaps between probes, and is under the 5 s after which engines hang up. */
static const double monitor_connection_life_s = 4;

static void derive_from_dialect(struct options *options, bool is_stack)
{
    options->defaults_name = is_stack ? "production-stack" : "vllm-project/router";
    options->learns_models = !is_stack;
    options->requires_model = is_stack;
    options->refuses_unknown_engine_id = is_stack;
    options->answers_cors = !is_stack || options->cors_origins.count > 0;
    options->reads_other_id_headers = !is_stack;
    options->makes_uuid_request_ids = is_stack;
    options->sends_request_id = is_stack;
    options->logs_routing = is_stack;
    options->uses_legacy_span_names = is_stack;
    options->health_ignores_engines = is_stack;
    options->uses_k8s_flags = is_stack;
    options->labels_sleeping_pods = is_stack;
    options->pods_must_list_models = is_stack;
}

static void derive_for_requests(struct options *options, bool is_stack)
{
    const bool *given = options->given;

    /* production-stack never retries an error status, so kvroute does so only on request. */
    options->retries_statuses = !is_stack || given[OPTION_attempts_max];
    options->retries_max =
        given[OPTION_reroutes_max] ? options->reroutes_max : options->attempts_max - 1;
    options->always_limits_first_byte = given[OPTION_first_byte_timeout_s];

    /* In vllm-project/router the limit on concurrency is the size of the rate limit's bucket. */
    options->requests_burst = given[OPTION_requests_max] ? (double)options->requests_max
                                                         : MAX(options->requests_per_s, 1);
    options->urgent_below_priority =
        given[OPTION_priority_threshold] ? options->priority_threshold : options->priority_default;

    bool names_connector = options->split_vllm || given[OPTION_connector];
    options->connector_name = names_connector ? options->connector : options->policy;
    options->may_skip_prefill = given[OPTION_direct_tokens_max];

    /* Once the operator sets a time or a number of trials, the breaker follows exactly those. */
    options->breaker_adapts = !given[OPTION_breaker_open_s] && !given[OPTION_breaker_successes];
    options->breaker_counts_server_errors = given[OPTION_breaker_failures];
    options->recovery_start_s = given[OPTION_slow_start_s] ? options->slow_start_s : 3;
}

static void derive_for_monitoring(struct options *options, bool is_stack)
{
    const bool *given = options->given;

    options->monitor_query_timeout_s =
        given[OPTION_query_timeout_s] ? options->query_timeout_s : options->health_timeout_s;
    options->monitor_idle_timeout_s = given[OPTION_pool_idle_timeout_s]
                                          ? options->pool_idle_timeout_s
                                          : monitor_connection_life_s;
    options->trusts_cache_tokens = given[OPTION_engine_cache_tokens];

    options->opens_lmcache_reply_port = given[OPTION_lmcache_reply_port];
    options->opens_lmcache_heartbeat_port = given[OPTION_lmcache_heartbeat_port];
    options->requires_lmcache_controller = given[OPTION_lmcache_port] ||
                                           given[OPTION_lmcache_reply_port] ||
                                           given[OPTION_lmcache_heartbeat_port];

    /* PYTHONHASHSEED may be set for other reasons, so only a flag is checked at the start. */
    options->checks_lmcache_seed = given[OPTION_lmcache_seed] && options->lmcache_seed[0] != '\0';

    options->requires_port = given[OPTION_port];
    options->requires_metrics_port = given[OPTION_prometheus_host] || given[OPTION_prometheus_port];

    /* Only that port shows every tenant's usage. */
    options->opens_metrics_port = options->requires_metrics_port || !is_stack ||
                                  options->tenants_path || options->tenant_header;
    options->overrides_otel_service = given[OPTION_otel_service];
    options->overrides_otel_sampler = given[OPTION_otel_sampling];
}

void options_derive(struct options *options)
{
    bool is_stack = options->dialect == DIALECT_PRODUCTION_STACK;
    derive_from_dialect(options, is_stack);
    derive_for_requests(options, is_stack);
    derive_for_monitoring(options, is_stack);
}
