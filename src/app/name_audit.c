#include "app/name_audit.h"

#include "api/aliases.h"
#include "base/log.h"

static const double interval_s = 1;

enum {
    WARNINGS_MAX = 64
};

struct survey {
    const struct router *router;
    const struct fleet_view *view;
    struct slice earlier_warnings;
    struct buffer warnings; /* Each ends with a zero byte. */
    size_t warning_count;
};

static void warn(struct survey *survey, const char *format, ...) PRINTF_LIKE(2);

static void warn(struct survey *survey, const char *format, ...)
{
    if (survey->warning_count++ >= WARNINGS_MAX)
        return;

    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    struct slice warning = {text, strlen(text) + 1};
    if (survey->earlier_warnings.length == 0 || !slice_find(survey->earlier_warnings, warning))
        log_warning("%s", text);
    buffer_append(&survey->warnings, warning);
}

static bool is_served_by_fleet(const struct survey *survey, struct slice model)
{
    const struct pool *pool = fleet_view_find(survey->view, model);
    return pool && pool->model->card_count > 0;
}

/* As for a request, a model is known before its first engine comes and after its last has gone. */
static bool is_known_to_fleet(const struct survey *survey, struct slice model)
{
    const struct strings *expected = &survey->router->options->expected_models;
    for (size_t i = 0; i < expected->count; i++) {
        if (slice_is(model, expected->items[i]))
            return true;
    }
    return fleet_view_find(survey->view, model) != NULL;
}

static bool is_model(const struct survey *survey, struct slice name)
{
    return is_known_to_fleet(survey, name) || providers_find(survey->router->providers, name);
}

static bool is_route(const struct survey *survey, struct slice name)
{
    return model_routes_find(&survey->router->options->model_routes, name) != NULL;
}

static bool is_known(const void *survey, struct slice name)
{
    return is_model(survey, name) || is_route(survey, name);
}

static void audit_route(struct survey *survey, const struct model_route *route)
{
    bool hides_model = is_model(survey, slice_of(route->name));
    for (size_t i = 0; i < route->count; i++) {
        const char *model = route->models[i].name;
        hides_model &= strcmp(model, route->name) != 0;
        if (!is_model(survey, slice_of(model)))
            warn(survey, "the model route '%s' leads to '%s', which no engine or provider lists",
                 route->name, model);
    }
    if (hides_model)
        warn(survey, "the model route '%s' hides the model of that name", route->name);
}

static void audit_alias(struct survey *survey, const char *entry)
{
    struct alias alias = alias_read(slice_of(entry), is_known, survey);
    if (alias.name.data && is_route(survey, alias.name))
        warn(survey, "--static-aliases: '%s' has no effect, since a model route has that name",
             entry);
    if (!alias.name.data || !is_known(survey, alias.model))
        warn(survey, "--static-aliases: '%s' leads to a model that no engine or provider lists",
             entry);
    if (!alias.name.data)
        return;

    struct slice meant =
        alias_resolve(&survey->router->options->aliases, alias.name, is_known, survey);
    bool hides_model = is_served_by_fleet(survey, alias.name) ||
                       providers_find(survey->router->providers, alias.name);
    if (meant.data && !slice_equal(meant, alias.model))
        warn(survey, "--static-aliases: '%s' has no effect, since a later entry leads to '%.*s'",
             entry, SLICE_PRINT(meant));
    else if (hides_model && !slice_equal(alias.name, alias.model))
        warn(survey, "--static-aliases: '%s' hides the model '%.*s'", entry,
             SLICE_PRINT(alias.name));
}

static void audit_providers(struct survey *survey)
{
    size_t count;
    const struct provided_model *models = providers_models(survey->router->providers, &count);
    for (size_t i = 0; i < count; i++) {
        if (!models[i].withdrawn && is_served_by_fleet(survey, slice_of(models[i].name)))
            warn(survey,
                 "the provider %s hides the engines' model '%s', so its requests leave the fleet",
                 models[i].provider->name, models[i].name);
    }
}

static void audit_model_policies(struct survey *survey)
{
    const struct policy_selection *policies = &survey->router->policies;
    for (size_t i = 0; i < policies->exception_count; i++) {
        struct slice model = policies->exceptions[i].model;
        if (!is_known_to_fleet(survey, model))
            warn(survey, "--model-policy names '%.*s', which no engine lists", SLICE_PRINT(model));
    }
}

static void audit_tenants(struct survey *survey)
{
    const struct router *router = survey->router;
    size_t count;
    const struct tenant_entry *entries = tenant_listing_entries(&router->tenants->listing, &count);
    for (size_t i = 0; i < count; i++) {
        for (struct slice rest = buffer_slice(&entries[i].settings->models); rest.length > 0;) {
            struct slice model = buffer_next_slice(&rest);
            if (!is_known(survey, model) &&
                !alias_resolve(&router->options->aliases, model, is_known, survey).data)
                warn(survey, "the tenant %s may use '%.*s', which no engine or provider lists",
                     entries[i].tenant->name, SLICE_PRINT(model));
        }
    }
}

void name_audit_run(struct name_audit *audit)
{
    const struct router *router = audit->router;
    alarm_set(audit->alarm, interval_s);
    struct fleet_view *view = fleet_view(router->fleet);
    if (!view)
        return;

    struct survey survey = {router, view, buffer_slice(&audit->warnings)};
    for (size_t i = 0; i < router->options->aliases.count; i++)
        audit_alias(&survey, router->options->aliases.items[i]);
    for (size_t i = 0; i < router->options->model_routes.count; i++)
        audit_route(&survey, &router->options->model_routes.items[i]);
    audit_providers(&survey);
    audit_model_policies(&survey);
    audit_tenants(&survey);

    buffer_free(&audit->warnings);
    audit->warnings = survey.warnings;
    fleet_view_release(view);
}

static void on_alarm(void *owner)
{
    name_audit_run(owner);
}

bool name_audit_init(struct name_audit *audit, struct loop *loop, const struct router *router,
                     struct problem *problem)
{
    *audit = (struct name_audit){router, alarm_create(loop, on_alarm, audit)};
    return audit->alarm || problem_set(problem, "out of memory");
}

void name_audit_stop(struct name_audit *audit)
{
    alarm_destroy(audit->alarm);
    buffer_free(&audit->warnings);
}
