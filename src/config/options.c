/* Defaults, the dialect, and the checks that span several options. */
#include "config/spec.h"

#include <stdlib.h>

const struct option_spec option_specs[OPTION_COUNT] = {
#define AS_SPEC(kind_name, field, flag_name, initial_value, ...) \
    {.kind = &option_kind_##kind_name,                           \
     .offset = offsetof(struct options, field),                  \
     .flag = flag_name,                                          \
     .initial = initial_value,                                   \
     .help = __VA_ARGS__},
    OPTIONS(AS_SPEC, NO_SECTION)
#undef AS_SPEC
};

bool option_assign(struct options *options, enum option option, struct slice text,
                   struct problem *problem)
{
    const struct option_spec *spec = &option_specs[option];
    if (spec->kind->parse(spec, text, (char *)options + spec->offset, problem))
        return true;

    /* A URL may hold a password, so its parser decides what to quote. */
    if (spec->is_url || spec->is_secret)
        return problem_set(problem, "--%s: %s", spec->flag, problem->message);
    return problem_set(problem, "--%s cannot be '%.*s': %s", spec->flag,
                       SLICE_PRINT(slice_first(text, 200)), problem->message);
}

const char *dialect_name(enum dialect dialect)
{
    return dialect == DIALECT_PRODUCTION_STACK ? "production-stack" : "vllm-project/router";
}

static bool fill_defaults(struct options *options, struct problem *problem)
{
    for (enum option option = 0; option < OPTION_COUNT; option++) {
        const struct option_spec *spec = &option_specs[option];
        const char *value = spec->environment ? getenv(spec->environment) : NULL;
        if (value && value[0] == '\0')
            value = NULL;
        if (!value && options->dialect == DIALECT_PRODUCTION_STACK)
            value = spec->stack_default;
        if (!value)
            value = spec->initial;

        if (value && !options->given[option] &&
            !option_assign(options, option, slice_of(value), problem))
            return false;
    }
    return true;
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

static bool check_plain(const struct options *options, struct problem *problem)
{
    static const enum option for_split_only[] = {
        OPTION_prefill_urls,   OPTION_decode_urls,       OPTION_registration_address,
        OPTION_prefill_policy, OPTION_decode_policy,     OPTION_prefill_labels,
        OPTION_decode_labels,  OPTION_direct_tokens_max, OPTION_decode_fallback,
    };
    for (size_t i = 0; i < COUNT_OF(for_split_only); i++) {
        if (options->given[for_split_only[i]])
            return problem_set(problem,
                               "--%s needs --vllm-pd-disaggregation, --pd-disaggregation or a "
                               "disaggregated_prefill routing logic",
                               option_specs[for_split_only[i]].flag);
    }
    return true;
}

static bool check_split(const struct options *options, struct problem *problem)
{
    if (options->split_vllm && options->split_sglang)
        return problem_set(problem,
                           "give --vllm-pd-disaggregation or --pd-disaggregation, not both");
    if (options->given[OPTION_worker_urls])
        return problem_set(problem, "--worker-urls gives no roles: use --prefill and --decode");
    if (strcmp(options->connector, "moriio") == 0 && !options->registration_address)
        return problem_set(problem, "--kv-connector moriio needs --vllm-discovery-address");

    if (options->dialect == DIALECT_PRODUCTION_STACK)
        return (options->prefill_labels.count > 0 && options->decode_labels.count > 0) ||
               problem_set(problem, "a split fleet needs --prefill-model-labels and "
                                    "--decode-model-labels");
    return options->registration_address || options->watches_pods ||
           (options->prefill_urls.count > 0 && options->decode_urls.count > 0) ||
           problem_set(problem, "a split fleet needs at least one --prefill and one --decode, "
                                "--service-discovery or --vllm-discovery-address");
}

static bool check_static(const struct options *options, struct problem *problem)
{
    size_t backends = options->static_backends.count;
    size_t models = options->static_models.count;

    if (backends == 0)
        return problem_set(problem, "--service-discovery static needs --static-backends");
    if (options->given[OPTION_static_labels] && options->static_labels.count != backends)
        return problem_set(problem,
                           "--static-backends has %zu entries but --static-model-labels has %zu",
                           backends, options->static_labels.count);
    return backends == models ||
           problem_set(problem,
                       "--static-backends has %zu entries but --static-models has %zu; give one "
                       "model for each backend",
                       backends, models);
}

static bool check_engines(const struct options *options, struct problem *problem)
{
    if (options->dialect == DIALECT_VLLM_ROUTER)
        return options->static_models.count == 0 ||
               problem_set(problem, "--static-models needs --static-backends");

    if (options->given[OPTION_worker_urls] || has_role_urls(options) || options->watches_pods)
        return problem_set(problem, "--worker-urls, --prefill, --decode and --watch-pods cannot be "
                                    "mixed with --static-backends or --service-discovery KIND; "
                                    "name the engines one way");
    if (strcmp(options->service_discovery, "static") == 0)
        return check_static(options, problem);
    if (options->static_backends.count > 0)
        return problem_set(problem, "--static-backends needs --service-discovery static, not %s",
                           options->service_discovery);
    return strcmp(options->service_discovery, "k8s") == 0 || options->providers_path ||
           problem_set(problem,
                       "--service-discovery external-only needs --external-providers-config");
}

/* Under production-stack's dialect, `service_discovery` is never left NULL. */
static bool choose_dialect(struct options *options, struct problem *problem)
{
    bool names_workers =
        options->given[OPTION_worker_urls] || has_role_urls(options) || options->watches_pods;
    const char *kind = options->service_discovery;
    if (!kind && options->given[OPTION_static_backends])
        kind = "static";
    if (!kind && options->providers_path && !names_workers)
        kind = "external-only";

    options->dialect = kind ? DIALECT_PRODUCTION_STACK : DIALECT_VLLM_ROUTER;
    return kind == options->service_discovery ||
           option_assign(options, OPTION_service_discovery, slice_of(kind), problem);
}

/* For values that go into a request line or a header. */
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

bool options_complete(struct options *options, struct problem *problem)
{
    if (!choose_dialect(options, problem) || !fill_defaults(options, problem))
        return false;

    options->split = options->split_vllm || options->split_sglang ||
                     slice_starts_with(slice_of(options->policy), "disaggregated_prefill");
    if (!(options->split ? check_split : check_plain)(options, problem) ||
        !check_engines(options, problem))
        return false;

    for (size_t i = 0; i < options->pass_through.count; i++) {
        if (!check_path("--pass-through", options->pass_through.items[i], problem))
            return false;
    }
    if (!is_one_word(options->priority_field) || strpbrk(options->priority_field, "\"\\"))
        return problem_set(problem, "--priority-field must be a plain name");
    if (!is_one_word(options->api_key))
        return problem_set(problem, "--api-key holds a space or a control character");
    return check_path("--health-check-endpoint", options->health_path, problem);
}

void options_free(struct options *options)
{
    for (enum option option = 0; option < OPTION_COUNT; option++) {
        const struct option_spec *spec = &option_specs[option];
        if (spec->kind->release)
            spec->kind->release((char *)options + spec->offset);
    }
    *options = (struct options){0};
}
