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
    if (spec->is_url)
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

static bool check_engines(const struct options *options, struct problem *problem)
{
    size_t backends = options->static_backends.count;
    size_t models = options->static_models.count;

    if (options->dialect == DIALECT_VLLM_ROUTER) {
        if (models > 0)
            return problem_set(problem, "--static-models needs --static-backends");
        return options->worker_urls.count > 0 ||
               problem_set(problem, "no engines: give --worker-urls, or --static-backends with "
                                    "--static-models");
    }

    if (options->given[OPTION_worker_urls])
        return problem_set(problem, "--worker-urls cannot be mixed with --static-backends or "
                                    "--service-discovery; name the engines one way");
    if (backends == 0)
        return problem_set(problem, "--service-discovery static needs --static-backends");
    return backends == models ||
           problem_set(problem,
                       "--static-backends has %zu entries but --static-models has %zu; give one "
                       "model for each backend",
                       backends, models);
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
    bool stack = options->given[OPTION_service_discovery] || options->given[OPTION_static_backends];
    options->dialect = stack ? DIALECT_PRODUCTION_STACK : DIALECT_VLLM_ROUTER;
    if (!fill_defaults(options, problem) || !check_engines(options, problem))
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
