/*
 * Requests that only one engine can serve: the one that ?id= names, or the one that holds an object
 * such as a stored response. Holders are noted as replies pass. An id that this router has not
 * seen, or has forgotten, is searched for. Objects that engines cannot be asked about are placed by
 * a hash of the id, which leads every replica to the same engine.
 */
#include "proxy/steps.h"

#include "api/objects.h"
#include "proxy/model_route.h"
#include "proxy/search.h"
#include "tenants/marks.h"

#include <inttypes.h>

enum {
    EVERY_ENGINE = 2, /* Stands for a holder. Engines' own names are odd. */
    ID_DRAWS_MAX = 64,
};

/* A name may be given to another object through another replica, so its note lasts this long. */
static const double name_memory_s = 10;

static uint64_t holder_name(const struct engine *engine)
{
    return hash_chain(engine->url.origin, hash_bytes(slice_of(engine->url.path), 0)) | 1;
}

static uint64_t note_key(const struct request *request, enum object_kind kind, struct slice id)
{
    uint64_t hash = object_hash(kind, id);
    if (!object_types[kind].is_listed_by_name)
        return hash;
    return hash_chain(hash, (uint64_t)(loop_now_s(request->proxy->loop) / name_memory_s));
}

static void note_holder(struct request *request, enum object_kind kind, struct slice id,
                        uint64_t holder)
{
    object_holders_note(request->proxy->router->object_holders, note_key(request, kind, id),
                        holder);
}

static struct slice followed_id(const struct request *request)
{
    const struct http_request *incoming = &request->input.http;
    if (request->routing.pin.given_id[0])
        return slice_of(request->routing.pin.given_id);
    struct slice id = object_id_in_path(request->endpoint, incoming->method, incoming->path);
    return id.data ? id : request->input.inspection.object_id;
}

struct engine *pin_queried_engine(const struct request *request)
{
    char storage[PATH_BYTES_MAX];
    struct slice id = query_find(request->input.http.target, "id", storage);
    return id.length > 0 ? fleet_find_by_id(request->proxy->router->fleet, id) : NULL;
}

enum step pin_by_query(struct request *request, const struct pool *pool)
{
    const struct router *router = request->proxy->router;
    char storage[PATH_BYTES_MAX];
    struct slice id = query_find(request->input.http.target, "id", storage);
    if (id.length == 0)
        return STEP_GO_ON;

    /* Clients of vllm-project/router have been free to mean something else by it. */
    struct engine *engine = request->routing.pin.engine = pin_queried_engine(request);
    if (engine ? pool_narrow(pool, engine).count > 0 : !router->options->refuses_unknown_engine_id)
        return STEP_GO_ON;
    if (!engine)
        return request_fail(request, OUTCOME_NO_ENGINE, "no engine has the id '%.*s'; see /engines",
                            SLICE_PRINT(slice_first(id, 64)));
    return request_fail(
        request, OUTCOME_NO_ENGINE, "the engine that ?id= names does not serve the model '%.*s'",
        SLICE_PRINT(slice_first(request->input.inspection.model, QUOTED_MODEL_BYTES_MAX)));
}

void pin_free(struct pin *pin)
{
    search_destroy(pin->search);
    if (pin->engine)
        engine_release(pin->engine);
    *pin = (struct pin){0};
}

/* An engine's ranks stand together in a pool, and share its store. */
static struct engine *possible_holder(const struct request *request, const struct pool *pool,
                                      size_t position)
{
    struct engine *engine = pool->targets[position]->engine;
    bool is_repeat = position > 0 && pool->targets[position - 1]->engine == engine;
    return !is_repeat && engine->roles >> request->leg.role & 1 ? engine : NULL;
}

/* If all deny the object, any engine gets the request, and refuses it in its own words. */
static void on_searched(struct request *request, struct search_result result)
{
    struct pin *pin = &request->routing.pin;
    enum object_kind kind = request->endpoint->follows;
    const struct object_type *type = &object_types[kind];
    if (result.holder && !result.is_everywhere)
        pin->engine = engine_retain(result.holder);
    bool may_be_hidden = pin->has_lost_holder || (result.is_in_doubt && !type->is_listed_by_name);
    if (request->route.seeks_response && (pin->engine || !may_be_hidden))
        model_route_follow(request, pin->engine, result.model);
    search_destroy(pin->search);
    pin->search = NULL;

    /* Some engines accept any name, so one that is found nowhere may still be served anywhere. */
    bool is_found = pin->engine || result.is_everywhere;
    if (!is_found && may_be_hidden) {
        request_advance(request,
                        request_fail(request, OUTCOME_NO_ENGINE,
                                     "an engine that may hold the %s does not answer", type->noun));
        return;
    }

    if (pin->engine && result.is_confirmed)
        note_holder(request, kind, followed_id(request), holder_name(pin->engine));
    else if (type->is_listed_by_name && request->endpoint->kind == ROUTE_INFERENCE)
        note_holder(request, kind, followed_id(request), EVERY_ENGINE);
    request_advance(request, STEP_GO_ON);
}

static enum step search_pool(struct request *request, const struct pool *pool, struct slice id)
{
    struct search *search = request->routing.pin.search = search_create(request, id, on_searched);
    bool has_room = search != NULL;
    for (size_t i = 0; i < pool->count && has_room; i++) {
        struct engine *engine = possible_holder(request, pool, i);
        if (engine && engine->healthy)
            has_room = search_ask(search, engine);
    }
    return has_room ? STEP_WAIT : request_out_of_memory(request);
}

static bool is_available(const struct engine *engine)
{
    return engine->healthy && !engine->drained && !engine->asleep && !engine->unreachable;
}

/* Rendezvous hashing, under which an engine that joins or leaves moves only its own share of ids.
 */
static struct engine *engine_for_id(const struct request *request, const struct pool *pool,
                                    struct slice id, bool must_be_available)
{
    uint64_t hash = object_hash(request->endpoint->follows, id);
    struct engine *best = NULL;
    uint64_t best_score = 0;
    for (size_t i = 0; i < pool->count; i++) {
        struct engine *engine = possible_holder(request, pool, i);
        if (!engine || (must_be_available && !is_available(engine)))
            continue;
        uint64_t score = hash_chain(hash, holder_name(engine));
        if (score >= best_score) {
            best = engine;
            best_score = score;
        }
    }
    return best;
}

/* An id of the engine's own making would not lead other replicas to that engine. */
static void give_id(struct request *request, const struct pool *pool)
{
    struct pin *pin = &request->routing.pin;
    struct id_tag tag = {""};
    if (request->tenant)
        id_tag_make(request->tenant->name, &tag);
    for (int draw = 0; draw < ID_DRAWS_MAX; draw++) {
        snprintf(pin->given_id, sizeof pin->given_id, "%016" PRIx64 "%016" PRIx64 "%s",
                 random_seed(), random_seed(), tag.text);
        const struct engine *engine = engine_for_id(request, pool, slice_of(pin->given_id), false);
        if (!engine || (pin->engine ? engine == pin->engine : is_available(engine)))
            return;
    }
}

static bool needs_id(const struct request *request)
{
    return object_types[request->endpoint->creates].naming_member &&
           request->input.inspection.outline.inside && followed_id(request).length == 0;
}

static enum step find_holder(struct request *request, const struct pool *pool, struct slice id)
{
    enum object_kind kind = request->endpoint->follows;
    uint64_t name =
        object_holders_find(request->proxy->router->object_holders, note_key(request, kind, id));
    if (name == EVERY_ENGINE && request->endpoint->kind == ROUTE_INFERENCE)
        return STEP_GO_ON;

    struct engine *holder = NULL;
    size_t count = 0;
    for (size_t i = 0; i < pool->count; i++) {
        struct engine *engine = possible_holder(request, pool, i);
        count += engine != NULL;
        if (engine && holder_name(engine) == name)
            holder = engine;
    }

    /* Engines may share a store, so the others are worth asking while the holder is down. */
    if (!(holder && holder->healthy) && count > 1 && object_can_be_asked_for(kind, id) &&
        !request->is_dry_run) {
        request->routing.pin.has_lost_holder = holder != NULL;
        return search_pool(request, pool, id);
    }
    if (!holder && !object_types[kind].path)
        holder = engine_for_id(request, pool, id, true);
    request->routing.pin.engine = holder ? engine_retain(holder) : NULL;
    return STEP_GO_ON;
}

static enum step pin_within(struct request *request, const struct pool *pool)
{
    struct pin *pin = &request->routing.pin;
    if (needs_id(request))
        give_id(request, pool);

    struct slice id = followed_id(request);
    enum step step = pin->engine ? STEP_GO_ON : find_holder(request, pool, id);

    /* Where no reply is read for the id, the holder is noted now. */
    enum object_kind created = request->endpoint->creates;
    if (created && !object_types[created].reply_member && pin->engine && !request->is_dry_run)
        note_holder(request, created, id, holder_name(pin->engine));
    return step;
}

/* Asks the engines of all of a route's models, since any of those may have written the response. */
static enum step search_route(struct request *request, const struct fleet_view *view)
{
    struct pin *pin = &request->routing.pin;
    struct slice id = followed_id(request);
    uint64_t name = object_holders_find(request->proxy->router->object_holders,
                                        note_key(request, OBJECT_RESPONSE, id));
    bool has_room = true;
    for (size_t i = 0; i < view->everyone.count && has_room; i++) {
        struct engine *engine = possible_holder(request, &view->everyone, i);
        if (!engine || !model_route_includes(request, view, engine))
            continue;
        pin->has_lost_holder |= !engine->healthy && holder_name(engine) == name;
        if (!pin->search)
            pin->search = search_create(request, id, on_searched);
        has_room = pin->search && (!engine->healthy || search_ask(pin->search, engine));
    }
    if (pin->search || !has_room)
        return has_room ? STEP_WAIT : request_out_of_memory(request);
    model_route_follow(request, NULL, NO_SLICE);
    return STEP_GO_ON;
}

static bool should_search_route(const struct request *request)
{
    return request->route.seeks_response && !request->is_dry_run && !request->routing.pin.engine &&
           object_can_be_asked_for(OBJECT_RESPONSE, followed_id(request));
}

enum step step_pin(struct request *request)
{
    request->routing.pin.is_follow_up = followed_id(request).length > 0;
    if (!request->routing.pin.is_follow_up && !needs_id(request))
        return STEP_GO_ON;

    struct fleet_view *view = fleet_view(request->proxy->router->fleet);
    const struct pool *pool = view ? request_pool(request, view) : NULL;
    enum step step = STEP_GO_ON;
    if (view && should_search_route(request))
        step = search_route(request, view);
    else if (pool)
        step = pin_within(request, pool);
    fleet_view_release(view);
    return step;
}

void pin_edit_body(const struct request *request, struct edits *edits)
{
    const char *id = request->routing.pin.given_id;
    const char *member = object_types[request->endpoint->creates].naming_member;
    if (id[0])
        json_write_string(edits_compose(edits, member), slice_of(id));
}

void pin_note_holder(struct request *request, struct slice reply)
{
    enum object_kind kind = request->endpoint->creates;
    struct slice id = object_id_in_reply(kind, reply);
    if (id.length > 0 && kind == OBJECT_RESPONSE)
        model_route_note_response(request, id);
    if (id.length > 0 && !request->provider)
        note_holder(request, kind, id, holder_name(request->leg.lease.target->engine));
}
