#include "api/aliases.h"

static const char *find_cut(struct slice entry,
                            bool (*is_known)(const void *context, struct slice model),
                            const void *context)
{
    const char *first = memchr(entry.data, ':', entry.length);
    if (first == memrchr(entry.data, ':', entry.length))
        return first;

    struct slice rest = entry;
    for (slice_cut(&rest, ':'); rest.data; slice_cut(&rest, ':')) {
        if (is_known(context, slice_trim(rest)))
            return rest.data - 1;
    }
    return NULL;
}

struct alias alias_read(struct slice entry,
                        bool (*is_known)(const void *context, struct slice model),
                        const void *context)
{
    const char *cut = find_cut(entry, is_known, context);
    if (!cut)
        return (struct alias){0};
    return (struct alias){slice_trim(slice_between(entry.data, cut)),
                          slice_trim(slice_between(cut + 1, slice_end(entry)))};
}

struct slice alias_resolve(const struct strings *aliases, struct slice name,
                           bool (*is_known)(const void *context, struct slice model),
                           const void *context)
{
    /* Backwards, so that the last entry for a name wins. */
    for (size_t i = aliases->count; i-- > 0;) {
        struct slice entry = slice_of(aliases->items[i]);
        if (!slice_equal(slice_first(entry, name.length), name))
            continue;
        struct alias alias = alias_read(entry, is_known, context);
        if (alias.name.data && slice_equal(alias.name, name))
            return alias.model;
    }
    return NO_SLICE;
}

static bool is_route(const void *routes, struct slice name)
{
    return model_routes_find(routes, name) != NULL;
}

const struct model_route *alias_find_route(const struct options *options, struct slice name)
{
    const struct model_routes *routes = &options->model_routes;
    if (routes->count == 0 || name.length == 0)
        return NULL;
    const struct model_route *route = model_routes_find(routes, name);
    return route ? route
                 : model_routes_find(routes,
                                     alias_resolve(&options->aliases, name, is_route, routes));
}

static bool replace(struct buffer *body, struct budget *budget, struct slice old, struct slice new)
{
    size_t start = (size_t)(old.data - body->data);
    size_t length = body->length - old.length + new.length;
    size_t growth = length - MIN(length, body->capacity);
    if (!budget_take(budget, growth))
        return false;
    if (growth > 0 && !buffer_resize(body, length)) {
        budget_return(budget, growth);
        return false;
    }

    char *place = body->data + start;
    memmove(place + new.length, place + old.length, body->length - start - old.length);
    memcpy(place, new.data, new.length);
    body->length = length;
    return true;
}

bool body_rename_model(struct buffer *body, struct budget *budget,
                       const struct inspection *inspection, struct slice model)
{
    if (!inspection->model_json.data)
        return replace(body, budget, inspection->model, model);

    struct buffer quoted = {0};
    json_write_string(&quoted, model);
    bool replaced =
        !quoted.failed && replace(body, budget, inspection->model_json, buffer_slice(&quoted));
    buffer_free(&quoted);
    return replaced;
}
