/* What the model that a request names stands for. */
#include "proxy/request.h"

#include "api/aliases.h"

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
static const struct provided_model *find_provided(const struct request *request, struct slice name)
{
    const struct providers *providers = request->proxy->router->providers;
    if (!providers || request->endpoint == &endpoint_other ||
        !slice_is(request->incoming.method, "POST"))
        return NULL;
    return providers_find(providers, name);
}

struct slice request_resolve_name(struct request *request, const struct fleet_view *view)
{
    const struct router *router = request->proxy->router;
    struct slice name = request->inspection.model;
    if (name.length == 0)
        return name;

    struct slice meant = alias_resolve(&router->options->aliases, name, is_in_catalogue,
                                       &(struct catalogue){view, router->providers});
    name = meant.data ? meant : name;

    const struct provided_model *provided = find_provided(request, name);
    request->provider = provided ? provided->provider : NULL;
    return provided ? slice_of(provided->id) : name;
}
