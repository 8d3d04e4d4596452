/* The dialect, and the checks that span several options. */
#include "config/spec.h"

const struct option_spec option_specs[OPTION_COUNT] = {
#define AS_SPEC(...) OPTION_SPEC(struct options, __VA_ARGS__)
    OPTIONS(AS_SPEC, NO_SECTION)
#undef AS_SPEC
};

void options_notice(struct options *options, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&options->notices, format, arguments);
    va_end(arguments);
    buffer_append_byte(&options->notices, '\n');
}

bool strings_contain(const struct strings *strings, const char *text)
{
    for (size_t i = 0; i < strings->count; i++) {
        if (strcmp(strings->items[i], text) == 0)
            return true;
    }
    return false;
}

static bool has_role_urls(const struct options *options)
{
    return options->prefill_urls.count > 0 || options->decode_urls.count > 0 ||
           options->registration_address;
}

static bool names_workers(const struct options *options)
{
    bool has_names = options->dns_urls.count > 0 || options->dns_prefill_urls.count > 0 ||
                     options->dns_decode_urls.count > 0;
    return options->given[OPTION_worker_urls] || has_role_urls(options) || options->watches_pods ||
           has_names;
}

static bool check_plain(struct options *options, struct problem *problem)
{
    static const enum option for_split_only[] = {
        OPTION_prefill_urls,      OPTION_decode_urls,     OPTION_registration_address,
        OPTION_direct_tokens_max, OPTION_decode_fallback, OPTION_dns_prefill_urls,
        OPTION_dns_decode_urls,
    };
    for (size_t i = 0; i < COUNT_OF(for_split_only); i++) {
        if (options->given[for_split_only[i]])
            return problem_set(problem,
                               "--%s needs --vllm-pd-disaggregation, --pd-disaggregation or a "
                               "disaggregated_prefill routing logic",
                               option_specs[for_split_only[i]].flag);
    }

    /* Users leave these in a file when they switch the split off, so they are no error. */
    if (options->prefill_policy || options->decode_policy)
        options_notice(options, "--prefill-policy and --decode-policy have no effect on a fleet "
                                "that is not split");
    option_unset(options, OPTION_prefill_policy);
    option_unset(options, OPTION_decode_policy);
    if (options->prefill_labels.count > 0 || options->decode_labels.count > 0)
        options_notice(options, "--prefill-model-labels and --decode-model-labels have no effect "
                                "without a disaggregated_prefill routing logic");
    return true;
}

static bool check_split(struct options *options, struct problem *problem)
{
    if (!options_fill_split_key(options, problem))
        return false;
    if (options->split_vllm && options->split_sglang)
        return problem_set(problem,
                           "give --vllm-pd-disaggregation or --pd-disaggregation, not both");
    if (options->given[OPTION_worker_urls])
        return problem_set(problem, "--worker-urls gives no roles: use --prefill and --decode");
    if (options->given[OPTION_dns_urls])
        return problem_set(
            problem, "--dns-urls gives no roles: use --dns-prefill-urls and --dns-decode-urls");
    if (strcmp(options->connector, "moriio") == 0 && !options->registration_address)
        return problem_set(problem, "--kv-connector moriio needs --vllm-discovery-address");

    if (options->dialect == DIALECT_PRODUCTION_STACK)
        return (options->prefill_labels.count > 0 && options->decode_labels.count > 0) ||
               problem_set(problem, "a split fleet needs --prefill-model-labels and "
                                    "--decode-model-labels");
    return options->registration_address || options->watches_pods ||
           (options->prefill_urls.count + options->dns_prefill_urls.count > 0 &&
            options->decode_urls.count + options->dns_decode_urls.count > 0) ||
           problem_set(problem, "a split fleet needs at least one --prefill and one --decode, "
                                "--service-discovery or --vllm-discovery-address");
}

static bool check_static(const struct options *options, struct problem *problem)
{
    size_t backends = options->static_backends.count;
    size_t models = options->static_models.count;

    if (backends == 0)
        return problem_set(problem, "--service-discovery static needs --static-backends");
    if (options->static_labels.count > 0 && options->static_labels.count != backends)
        return problem_set(problem,
                           "--static-backends lists %zu but --static-model-labels lists %zu",
                           backends, options->static_labels.count);
    return backends == models ||
           problem_set(problem,
                       "--static-backends lists %zu but --static-models lists %zu; give one "
                       "model for each backend",
                       backends, models);
}

/* Users leave the static settings in a file when they switch discovery, so they are no error. */
static void drop_static(struct options *options)
{
    if (options->static_backends.count > 0 || options->deep_probes)
        options_notice(options,
                       "--static-backends and its health checks have no effect with "
                       "--service-discovery %s",
                       options->service_discovery);
    option_release(options, OPTION_static_backends);
    options->deep_probes = false;
}

/* Each replaced router has its own flags for pods, and neither reads the other's. */
static void notice_unread(struct options *options)
{
    static const struct {
        enum option option;
        bool is_stacks;
    } rows[] = {
        {OPTION_selector},           {OPTION_prefill_selector}, {OPTION_decode_selector},
        {OPTION_pod_port},           {OPTION_pod_namespace},    {OPTION_k8s_kind, true},
        {OPTION_k8s_selector, true}, {OPTION_k8s_port, true},   {OPTION_k8s_namespace, true},
    };
    bool has_k8s = slice_is(slice_of(options->service_discovery), "k8s");
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        if (options->given[rows[i].option] &&
            !(rows[i].is_stacks ? has_k8s : options->watches_pods))
            options_notice(options, "--%s has no effect without %s",
                           option_specs[rows[i].option].flag,
                           rows[i].is_stacks ? "--service-discovery k8s" : "--watch-pods");
    }
}

static bool uses_policy(const struct options *options, struct slice name)
{
    const char *const chosen[] = {options->policy, options->prefill_policy, options->decode_policy};
    for (size_t i = 0; i < COUNT_OF(chosen); i++) {
        if (chosen[i] && slice_is(name, chosen[i]))
            return true;
    }
    for (size_t i = 0; i < options->model_policies.count; i++) {
        const char *equals = strrchr(options->model_policies.items[i], '=');
        if (equals && slice_equal(name, slice_trim(slice_of(equals + 1))))
            return true;
    }
    return false;
}

static bool uses_any_policy(const struct options *options, const char *names)
{
    for (struct slice rest = slice_of(names); rest.data;) {
        if (uses_policy(options, slice_trim(slice_cut(&rest, ','))))
            return true;
    }
    return false;
}

/* A user may tune vllm-project/router's default policy without noticing that ours differs. */
static void notice_other_policies(struct options *options)
{
    for (enum option option = 0; option < OPTION_COUNT; option++) {
        const struct option_spec *spec = &option_specs[option];
        if (!options->given[option] || !spec->policies)
            continue;
        bool is_objective = option == OPTION_ttft_objective_s || option == OPTION_tpot_objective_s;
        if (is_objective && options->split)
            options_notice(options, "--%s has no effect on a split fleet", spec->flag);
        else if (!uses_any_policy(options, spec->policies))
            options_notice(options, "--%s has no effect on placement under %s; it is for %s",
                           spec->flag, options->policy, spec->policies);
    }
}

static bool check_engines(struct options *options, struct problem *problem)
{
    if (options->dialect == DIALECT_VLLM_ROUTER)
        return options->static_models.count == 0 ||
               problem_set(problem, "--static-models needs --static-backends");

    if (names_workers(options))
        return problem_set(problem,
                           "--worker-urls, --prefill, --decode, --dns-urls and --watch-pods "
                           "cannot be mixed with --static-backends or --service-discovery "
                           "KIND; name the engines one way");
    if (strcmp(options->service_discovery, "static") == 0)
        return check_static(options, problem);
    drop_static(options);
    return strcmp(options->service_discovery, "k8s") == 0 || options->providers_path ||
           problem_set(problem,
                       "--service-discovery external-only needs --external-providers-config");
}

/*
 * The flags that name the engines decide the dialect. Providers work with either dialect, so they
 * decide only if no engine is named. production-stack's dialect always sets `service_discovery`.
 */
static bool choose_dialect(struct options *options, struct problem *problem)
{
    const char *kind = options->service_discovery;
    if (!kind && options->given[OPTION_static_backends])
        kind = "static";
    if (!kind && options->providers_path && !names_workers(options))
        kind = "external-only";

    options->dialect = kind ? DIALECT_PRODUCTION_STACK : DIALECT_VLLM_ROUTER;
    return kind == options->service_discovery ||
           option_assign(options, OPTION_service_discovery, slice_of(kind), problem);
}

/* A value that goes into a request line or a header must have no space or control character. */
static bool is_one_word(const char *text)
{
    for (; text && *text; text++) {
        if ((unsigned char)*text <= ' ' || *text == 0x7f)
            return false;
    }
    return true;
}

static bool check_path(const char *flag, const char *path, struct problem *problem)
{
    return (path[0] == '/' && is_one_word(path)) ||
           problem_set(problem, "%s cannot be '%s': a path starts with / and has no spaces", flag,
                       path);
}

/* An IPv6 address has several colons, and a name or an IPv4 address has none. */
static bool check_host(const char *flag, const char *host, struct problem *problem)
{
    const char *colon = host ? strchr(host, ':') : NULL;
    return !colon || (colon != strrchr(host, ':') && !strchr(host, '/') && !strstr(host, "]:")) ||
           problem_set(problem,
                       "%s cannot be '%s': give an address or a name, with no scheme or port", flag,
                       host);
}

/* vllm-project/router takes any size, and a huge one is how people write "no limit". */
static void limit_bodies(struct options *options)
{
    const size_t most = 1024 * MIB;
    if (options->body_bytes_max > most)
        options_notice(options, "--max-payload-size is taken as 1G, the most that kvroute reads");
    options->body_bytes_max = MIN(options->body_bytes_max, most);
}

static bool is_blank(const struct options *options, enum option option)
{
    const void *field = option_field(options, option);
    if (option_specs[option].kind == &option_kind_text)
        return slice_of(*(char *const *)field).length == 0;

    const struct strings *strings = field;
    for (size_t i = 0; i < strings->count; i++) {
        if (strings->items[i][0] != '\0')
            return false;
    }
    return true;
}

/* An empty key is usually a secret that failed to load, and must not leave the router open. */
static bool check_guards(const struct options *options, struct problem *problem)
{
    for (enum option option = 0; option < OPTION_COUNT; option++) {
        bool is_named = options->given[option] || options->origins[option].name;
        if (option_specs[option].is_guard && is_named && is_blank(options, option))
            return problem_set(problem,
                               "--%s is empty; give it a value, or leave it out to run without it",
                               option_specs[option].flag);
    }
    return true;
}

/* As in vllm-project/router, the flag overrides the policy. A split fleet holds nothing. */
static bool follow_program_scheduling(struct options *options, struct problem *problem)
{
    if (options->schedules_programs && options->split)
        options_notice(options, "--enable-program-scheduling has no effect on a split fleet");
    if (!options->schedules_programs || options->split ||
        strcmp(options->policy, "least_delay") == 0)
        return true;
    options_notice(options, "--enable-program-scheduling puts least_delay in place of %s",
                   options->policy);
    return option_assign(options, OPTION_policy, SLICE("least_delay"), problem);
}

bool options_complete(struct options *options, struct problem *problem)
{
    if (!choose_dialect(options, problem) || !options_fill_defaults(options, problem) ||
        !check_guards(options, problem) || !options_check_foreign(options, problem))
        return false;

    options->split = options->split_vllm || options->split_sglang ||
                     slice_starts_with(slice_of(options->policy), "disaggregated_prefill");
    if (!(options->split ? check_split : check_plain)(options, problem) ||
        !check_engines(options, problem) || !follow_program_scheduling(options, problem))
        return false;
    notice_unread(options);
    notice_other_policies(options);
    limit_bodies(options);
    options_derive(options);

    if (!check_host("--host", options->host, problem) ||
        !check_host("--prometheus-host", options->prometheus_host, problem) ||
        !check_host("--lmcache-controller-host", options->lmcache_host, problem))
        return false;
    for (size_t i = 0; i < options->pass_through.count; i++) {
        if (!check_path("--pass-through", options->pass_through.items[i], problem))
            return false;
    }
    for (size_t i = 0; i < options->aliases.count; i++) {
        struct slice model = slice_of(options->aliases.items[i]);
        if (slice_trim(slice_cut(&model, ':')).length == 0 || slice_trim(model).length == 0)
            return problem_set(problem, "--static-aliases cannot hold '%s': write ALIAS:MODEL",
                               options->aliases.items[i]);
    }
    for (size_t i = 0; i < options->request_id_headers.count; i++) {
        if (strpbrk(options->request_id_headers.items[i], ",: "))
            return problem_set(problem, "--request-id-headers takes names, separated by spaces");
    }
    if (!is_one_word(options->priority_field) || strpbrk(options->priority_field, "\"\\"))
        return problem_set(problem, "--priority-field must be a plain name");
    if (!is_one_word(options->api_key))
        return problem_set(problem, "--api-key holds a space or a control character");
    return check_path("--health-check-endpoint", options->health_path, problem);
}

void options_free(struct options *options)
{
    for (enum option option = 0; option < OPTION_COUNT; option++)
        option_release(options, option);
    buffer_free(&options->notices);
    *options = (struct options){0};
}
