/* What the model that a request names stands for, and which engines and policies serve it. */
#include "proxy/steps.h"

#include "api/aliases.h"
#include "proxy/continuation/continuation.h"
#include "proxy/model_route.h"

struct catalogue {
    const struct fleet_view *view;
    const struct providers *providers;
};

static bool is_in_catalogue(const void *context, struct slice model)
{
    const struct catalogue *catalogue = context;
    return fleet_view_find(catalogue->view, model) || providers_find(catalogue->providers, model);
}

/* With the provider's key, any other path or method could manage its account. */
const struct provided_model *model_find_provided(const struct request *request, struct slice name)
{
    const struct providers *providers = request->proxy->router->providers;
    if (!providers || !request->endpoint->is_strict ||
        !slice_is(request->input.http.method, "POST"))
        return NULL;
    return providers_find(providers, name);
}

struct slice model_adopt(struct request *request, struct slice name)
{
    const struct provided_model *provided = model_find_provided(request, name);
    request->provider = provided ? provided->provider : NULL;
    return provided ? slice_of(provided->id) : name;
}

struct slice model_resolve_name(struct request *request, const struct fleet_view *view)
{
    const struct router *router = request->proxy->router;
    struct slice name = request->input.inspection.model;
    if (name.length == 0)
        return name;

    const struct model_route *route = alias_find_route(router->options, name);
    if (route)
        return model_adopt(request, model_route_begin(request, route, view));
    struct slice meant = alias_resolve(&router->options->aliases, name, is_in_catalogue,
                                       &(struct catalogue){view, router->providers});
    return model_adopt(request, meant.data ? meant : name);
}

struct model_names {
    struct slice base;
    struct slice adapter; /* Empty if none is named apart from the model. */
};

/*
 * SGLang reads "base:adapter" before `lora_path`. A model's own name may have colons too, and an
 * engine that ignores names must not answer for an unknown "llama3:70b" because it serves "llama3".
 */
static struct model_names find_names(const struct inspection *inspection,
                                     const struct fleet_view *view, struct slice name)
{
    struct model_names names = {name, inspection->adapter};
    if (name.length == 0 || !memchr(name.data, ':', name.length) || fleet_view_find(view, name))
        return names;

    for (size_t colon = MIN(name.length - 1, MODEL_NAME_BYTES_MAX); colon > 0; colon--) {
        if (name.data[colon] != ':')
            continue;
        struct slice base = slice_trim(slice_first(name, colon));
        struct slice adapter = slice_trim(slice_after(name, colon + 1));
        const struct pool *pool = fleet_view_find(view, base);
        const struct pool *adapted = fleet_view_find(view, adapter);
        if (pool && (pool->model->takes_adapter_suffix || (adapted && adapted->model->is_adapter)))
            return (struct model_names){base, adapter.length > 0 ? adapter : names.adapter};
    }
    return names;
}

static bool do_all_list_a_model(const struct fleet_view *view)
{
    for (size_t i = 0; i < view->pool_count; i++) {
        if (view->pools[i].count > 0 && view->pools[i].count == view->everyone.count)
            return true;
    }
    return false;
}

static const struct pool *find_pool(const struct request *request, const struct fleet_view *view,
                                    struct slice name)
{
    if (name.length == 0)
        return &view->everyone;

    const struct pool *pool = fleet_view_find(view, name);
    bool learns_models = request->proxy->router->options->learns_models;
    bool is_unlisted = !pool || (pool->count == 0 && !pool->model->is_expected);

    /* Once a route's model has lost its last engine, those of another model cannot stand in. */
    if (is_unlisted && learns_models && view->unlisted.count > 0 &&
        !(request->route.name_hash != 0 && do_all_list_a_model(view)))
        return &view->unlisted;

    /* With no engine to learn from, a model is unavailable rather than unknown. */
    bool knows_none =
        view->engine_count == 0 && request->proxy->router->options->expected_models.count == 0;
    return !pool && learns_models && knows_none ? &view->unlisted : pool;
}

static bool is_within(const struct pool *part, const struct pool *whole)
{
    for (size_t i = 0; i < part->count; i++) {
        if (!pool_find(whole, part->targets[i]->slot))
            return false;
    }
    return true;
}

const struct pool *model_find_pool(const struct request *request, const struct fleet_view *view,
                                   struct slice name)
{
    struct model_names names = find_names(&request->input.inspection, view, name);
    const struct pool *pool = find_pool(request, view, names.base);
    if (!pool || names.adapter.length == 0)
        return pool;

    /* SGLang does not check the base's name, so another model's adapter would answer unnoticed. */
    const struct pool *adapted = fleet_view_find(view, names.adapter);
    return adapted && adapted->count > 0 && is_within(adapted, pool) ? adapted : pool;
}

const struct pool *request_pool(const struct request *request, const struct fleet_view *view)
{
    return request_move(request) ? move_pool(request, view)
                                 : model_find_pool(request, view, request->input.inspection.model);
}

/* A known model that has no engine may be tried on the others, but the demand is still its own. */
static const char *demanded_model(const struct fleet_view *view, const struct pool *pool,
                                  struct slice name)
{
    const struct pool *known = pool == &view->unlisted ? fleet_view_find(view, name) : NULL;
    return (known ? known : pool)->model->name;
}

enum step model_settle(struct request *request, const struct fleet_view *view)
{
    const struct router *router = request->proxy->router;
    struct routing *routing = &request->routing;
    struct inspection *inspection = &request->input.inspection;
    struct slice name = inspection->model;
    if (request->provider) {
        request->model = model_retain(view->everyone.model);
        observe_demand(request, providers_find(router->providers, name)->id);
        return STEP_GO_ON;
    }

    const struct pool *pool = request_pool(request, view);
    if (!pool && request->route.seeks_response)
        pool = &view->everyone; /* The pin step has yet to find the model. */
    if (!pool)
        return request_fail(request,
                            request->route.name_hash ? OUTCOME_NO_ENGINE : OUTCOME_UNKNOWN_MODEL,
                            "no engine serves the model '%.*s'",
                            SLICE_PRINT(slice_first(name, QUOTED_MODEL_BYTES_MAX)));
    if (!request_move(request))
        request->model = model_retain(pool->model);
    struct slice base = find_names(inspection, view, name).base;
    request->leg.policy =
        policy_select(&router->policies, base, router->connector ? STAGE_DECODE : STAGE_WHOLE);
    routing->needs = router->needs | request->leg.policy->needs;
    if (router->connector)
        routing->needs |= policy_select(&router->policies, base, STAGE_PREFILL)->needs;
    if ((routing->needs & NEEDS_OUTLINE) && inspection->is_uneditable)
        return request_fail(request, OUTCOME_INVALID, "the request body has more than %d members",
                            OUTLINE_MEMBERS_MAX);

    routing_key_set_model(&inspection->key, name);
    if (inspection->key.priority_is_in_engine_order && pool->serves_higher_first)
        inspection->key.priority = -inspection->key.priority;
    inspection->key.priority_is_in_engine_order = false;
    if (request_move(request))
        return STEP_GO_ON;
    observe_demand(request, demanded_model(view, pool, name));
    return pin_by_query(request, pool);
}
