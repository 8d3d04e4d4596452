/* The kind of option that holds model routes. A file gives them as a list, and a flag as its text.
 */
#include "config/spec.h"

#include "base/hash.h"
#include "base/json.h"
#include "config/document.h"

#include <stdlib.h>

enum {
    NAME_BYTES_MAX = 200
};

static const double weight_max = 1e9;

struct reader {
    struct problem *problem;
    size_t line; /* Of what is being read. */
};

const struct model_route *model_routes_find(const struct model_routes *routes, struct slice name)
{
    for (size_t i = 0; i < routes->count; i++) {
        if (slice_is(name, routes->items[i].name))
            return &routes->items[i];
    }
    return NULL;
}

/* `node` may be NULL. */
static bool read_name(struct reader *reader, const struct node *node, const char *noun, char **name,
                      uint64_t *hash)
{
    struct slice text = slice_trim(slice_of(node ? node->text : NULL));
    reader->line = node ? node->line : reader->line;
    if (text.length == 0)
        return problem_set(reader->problem, "expected the name of a %s", noun);
    if (text.length > NAME_BYTES_MAX)
        return problem_set(reader->problem, "the name of a %s has at most %d bytes", noun,
                           NAME_BYTES_MAX);
    if (memchr(text.data, ',', text.length))
        return problem_set(reader->problem,
                           "'%.*s' is not one name; write several as a list, such as [a, b]",
                           SLICE_PRINT(text));

    *hash = hash_bytes(text, 0) | 1;
    *name = slice_duplicate(text);
    return *name || problem_set(reader->problem, "out of memory");
}

static bool add_model(struct reader *reader, struct model_route *route, const struct node *name)
{
    if (route->count == ROUTE_MODELS_MAX)
        return problem_set(reader->problem, "the route '%s' has over %d models", route->name,
                           ROUTE_MODELS_MAX);
    struct routed_model *model = &route->models[route->count++];
    if (!read_name(reader, name, "model", &model->name, &model->name_hash))
        return false;

    for (const struct routed_model *other = route->models; other < model; other++) {
        if (strcmp(other->name, model->name) == 0)
            return problem_set(reader->problem, "the route '%s' names the model '%s' twice",
                               route->name, model->name);
    }
    return true;
}

static bool read_target(struct reader *reader, struct model_route *route, const struct node *target)
{
    if (!target->text && !node_check_keys(target, "model, weight", &reader->line, reader->problem))
        return false;
    reader->line = target->line;
    if (!add_model(reader, route, target->text ? target : node_find(target, "model")))
        return false;

    const struct node *given = node_find(target, "weight");
    double *weight = &route->models[route->target_count++].weight;
    *weight = 1;
    reader->line = given ? given->line : reader->line;
    return !given ||
           (slice_to_double(slice_trim(slice_of(given->text)), weight) && *weight >= 0 &&
            *weight <= weight_max) ||
           problem_set(reader->problem, "weight takes a number from 0 to %.0f", weight_max);
}

static bool read_fallback(struct reader *reader, struct model_route *route, const struct node *name)
{
    reader->line = name->line;
    return add_model(reader, route, name);
}

/* One item may stand in place of a list. `list` may be NULL. */
static bool read_each(struct reader *reader, struct model_route *route, const struct node *list,
                      bool (*read)(struct reader *, struct model_route *, const struct node *))
{
    if (!list || list->kind == NODE_NULL)
        return true;
    if (list->kind != NODE_LIST)
        return read(reader, route, list);
    NODE_EACH (item, list) {
        if (!read(reader, route, item))
            return false;
    }
    return true;
}

static bool read_route(struct reader *reader, struct model_routes *routes, const struct node *item)
{
    if (!node_check_keys(item, "name, targets, fallback", &reader->line, reader->problem))
        return false;
    reader->line = item->line;
    if (routes->count == MODEL_ROUTES_MAX)
        return problem_set(reader->problem, "there are over %d model routes", MODEL_ROUTES_MAX);
    struct model_route *items = reallocarray(routes->items, routes->count + 1, sizeof *items);
    if (!items)
        return problem_set(reader->problem, "out of memory");
    routes->items = items;

    struct model_route *route = &items[routes->count++];
    *route = (struct model_route){0};
    if (!read_name(reader, node_find(item, "name"), "route", &route->name, &route->name_hash))
        return false;
    if (model_routes_find(routes, slice_of(route->name)) != route)
        return problem_set(reader->problem, "two routes are named '%s'", route->name);

    const struct node *targets = node_find(item, "targets");
    if (!read_each(reader, route, targets, read_target))
        return false;
    double total = 0;
    for (size_t i = 0; i < route->target_count; i++)
        total += route->models[i].weight;
    reader->line = targets ? targets->line : item->line;
    if (total == 0)
        return problem_set(reader->problem, "the route '%s' needs a target with a weight above 0",
                           route->name);
    return read_each(reader, route, node_find(item, "fallback"), read_fallback);
}

bool model_routes_read(struct model_routes *routes, const struct node *list, size_t *line,
                       struct problem *problem)
{
    struct reader reader = {problem, list->line};
    bool valid = list->kind == NODE_LIST || list->kind == NODE_NULL ||
                 problem_set(problem, "--model-routes needs a list, with a dash before each route");
    NODE_EACH (item, list)
        valid = valid && read_route(&reader, routes, item);
    *line = reader.line;
    return valid;
}

static void release_routes(void *field)
{
    struct model_routes *routes = field;
    for (size_t i = 0; i < routes->count; i++) {
        free(routes->items[i].name);
        for (size_t j = 0; j < routes->items[i].count; j++)
            free(routes->items[i].models[j].name);
    }
    free(routes->items);
    *routes = (struct model_routes){0};
}

static bool parse_routes(const struct option_spec *spec, struct slice text, void *field,
                         struct problem *problem)
{
    (void)spec;
    release_routes(field);
    struct document document = {VARIABLES_KEPT};
    size_t line;
    bool valid = document_parse(&document, text, "the value", problem) &&
                 model_routes_read(field, document.root, &line, problem);
    document_free(&document);
    return valid;
}

static void write_route(const struct model_route *route, struct buffer *out)
{
    buffer_append_text(out, "{\"name\": ");
    json_write_string(out, slice_of(route->name));
    buffer_append_text(out, ", \"targets\": [");
    for (size_t i = 0; i < route->target_count; i++) {
        buffer_append_text(out, i > 0 ? ", {\"model\": " : "{\"model\": ");
        json_write_string(out, slice_of(route->models[i].name));
        buffer_printf(out, ", \"weight\": %.15g}", route->models[i].weight);
    }
    buffer_append_text(out, "], \"fallback\": [");
    for (size_t i = route->target_count; i < route->count; i++) {
        buffer_append_text(out, i > route->target_count ? ", " : "");
        json_write_string(out, slice_of(route->models[i].name));
    }
    buffer_append_text(out, "]}");
}

static void write_routes(const void *field, struct buffer *out)
{
    const struct model_routes *routes = field;
    buffer_append_byte(out, '[');
    for (size_t i = 0; i < routes->count; i++) {
        buffer_append_text(out, i > 0 ? ", " : "");
        write_route(&routes->items[i], out);
    }
    buffer_append_byte(out, ']');
}

static bool is_same_routes(const void *left, const void *right)
{
    struct buffer one = {0};
    struct buffer other = {0};
    write_routes(left, &one);
    write_routes(right, &other);
    bool same =
        !one.failed && !other.failed && slice_equal(buffer_slice(&one), buffer_slice(&other));
    buffer_free(&one);
    buffer_free(&other);
    return same;
}

const struct option_kind option_kind_routes = {
    .arity = TAKES_ONE,
    .placeholder = " YAML",
    .size = sizeof(option_routes),
    .parse = parse_routes,
    .write = write_routes,
    .is_same = is_same_routes,
    .release = release_routes,
};
