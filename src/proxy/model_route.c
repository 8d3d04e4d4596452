/*
 * A reload may replace the routes at any time, so a request keeps only the hashes of its route's
 * and its model's names. A fallback that has been taken out then gets no more prompts, even from
 * requests that were already waiting.
 */
#include "proxy/model_route.h"

#include "api/objects.h"
#include "proxy/steps.h"

#include <math.h>

const struct model_route *model_route_of(const struct request *request)
{
    const struct model_routes *routes = &request_options(request)->model_routes;
    for (size_t i = 0; request->route.name_hash != 0 && i < routes->count; i++) {
        if (routes->items[i].name_hash == request->route.name_hash)
            return &routes->items[i];
    }
    return NULL;
}

/* `route` may be NULL, and so may the result. */
static const struct routed_model *find_model(const struct model_route *route, uint64_t name_hash)
{
    for (size_t i = 0; route && i < route->count; i++) {
        if (route->models[i].name_hash == name_hash)
            return &route->models[i];
    }
    return NULL;
}

struct slice model_route_chosen(const struct request *request)
{
    const struct routed_model *model =
        find_model(model_route_of(request), request->route.model_hash);
    return slice_of(model ? model->name : NULL);
}

static bool is_provided(const struct request *request, const struct routed_model *model)
{
    return model_find_provided(request, slice_of(model->name)) != NULL;
}

/* Permission for a route covers its models in the fleet. Sending prompts outside needs its own. */
static bool is_allowed(const struct request *request, const struct routed_model *model)
{
    const struct provided_model *provided = model_find_provided(request, slice_of(model->name));
    return !provided || tenant_may_use(request->tenant, slice_of(provided->name)) ||
           tenant_may_use(request->tenant, slice_of(provided->id));
}

static bool has_candidate(const struct pool *pool, enum role role)
{
    return placement_has_candidate(&(struct placement_request){.pool = pool, .role = role});
}

static bool is_available(const struct request *request, const struct fleet_view *view,
                         const struct routed_model *model)
{
    if (is_provided(request, model))
        return true;
    const struct pool *pool = model_find_pool(request, view, slice_of(model->name));
    bool needs_prefill = request->routing.connector && !request_options(request)->decode_fallback;
    return pool && has_candidate(pool, request->leg.role) &&
           (!needs_prefill || has_candidate(pool, ROLE_PREFILL));
}

static bool is_served_by(const struct request *request, const struct fleet_view *view,
                         const struct routed_model *model, const struct engine *engine)
{
    const struct pool *pool = model_find_pool(request, view, slice_of(model->name));
    return pool && !is_provided(request, model) && pool_narrow(pool, engine).count > 0;
}

/*
 * Weighted rendezvous hashing. A target's score depends on no other target, so raising its weight
 * moves conversations to that target alone, and only as many as its share has grown by.
 */
static double score(const struct request *request, const struct routed_model *model)
{
    uint64_t hash = hash_chain(request->route.conversation, model->name_hash);
    return model->weight / -log(((double)(hash >> 12) + 0.5) * 0x1p-52);
}

/* Every model that the request may use: the targets from the best score down, then the fallbacks.
 */
struct ranking {
    const struct routed_model *models[ROUTE_MODELS_MAX];
    size_t count;
};

static struct ranking rank(const struct request *request, const struct model_route *route)
{
    struct ranking ranking = {0};
    for (size_t i = 0; route && i < route->count; i++) {
        const struct routed_model *model = &route->models[i];
        if (!is_allowed(request, model))
            continue;
        size_t place = ranking.count++;
        for (; place > 0 && score(request, ranking.models[place - 1]) < score(request, model);
             place--)
            ranking.models[place] = ranking.models[place - 1];
        ranking.models[place] = model;
    }
    return ranking;
}

static uint32_t bit_of(const struct model_route *route, const struct routed_model *model)
{
    return 1U << (model - route->models);
}

static bool is_fallback(const struct model_route *route, const struct routed_model *model)
{
    return model >= route->models + route->target_count;
}

static void choose(struct request *request, const struct model_route *route,
                   const struct routed_model *model, enum model_choice choice)
{
    request->route.model_hash = model->name_hash;
    request->route.tried |= bit_of(route, model);
    request->route.choice = choice;
}

/* Load never moves a conversation to another target, or a canary would get more than its weight. */
static const struct routed_model *find_next(const struct request *request,
                                            const struct model_route *route,
                                            const struct fleet_view *view, enum model_choice cause)
{
    struct ranking ranking = rank(request, route);
    for (size_t i = 0; i < ranking.count; i++) {
        const struct routed_model *model = ranking.models[i];
        bool may_take_over =
            is_fallback(route, model) || (cause == CHOICE_NO_ENGINE && model->weight > 0);
        if (may_take_over && !(request->route.tried & bit_of(route, model)) &&
            is_available(request, view, model))
            return model;
    }
    return NULL;
}

static const struct routed_model *find_on_engine(const struct request *request,
                                                 const struct model_route *route,
                                                 const struct fleet_view *view,
                                                 const struct engine *engine, struct slice name)
{
    struct ranking ranking = rank(request, route);
    const struct routed_model *found = NULL;
    for (size_t i = 0; i < ranking.count; i++) {
        const struct routed_model *model = ranking.models[i];
        if (is_served_by(request, view, model, engine) && (!found || slice_is(name, model->name)))
            found = model;
    }
    return found;
}

bool model_route_includes(const struct request *request, const struct fleet_view *view,
                          const struct engine *engine)
{
    return find_on_engine(request, model_route_of(request), view, engine, NO_SLICE) != NULL;
}

static uint64_t response_key(struct slice id)
{
    return hash_scramble(object_hash(OBJECT_RESPONSE, id));
}

void model_route_note_response(const struct request *request, struct slice id)
{
    if (request->route.name_hash != 0)
        object_holders_note(request->proxy->router->object_holders, response_key(id),
                            request->route.model_hash);
}

static bool follows_response(const struct request *request)
{
    return request->endpoint->follows == OBJECT_RESPONSE &&
           request->input.inspection.object_id.length > 0;
}

/* The hash of its name, or zero if the router does not remember the response. */
static uint64_t recall_writer(const struct request *request)
{
    return object_holders_find(request->proxy->router->object_holders,
                               response_key(request->input.inspection.object_id));
}

/* Until the pin step has found the response, the request counts as the first target's. */
static void begin_follow_up(struct request *request, const struct model_route *route,
                            const struct routed_model *drawn)
{
    const struct routed_model *writer = find_model(route, recall_writer(request));
    request->route.seeks_response = !writer || !is_allowed(request, writer);
    choose(request, route, request->route.seeks_response ? drawn : writer, CHOICE_STORED_RESPONSE);
}

static void begin_conversation(struct request *request, const struct model_route *route,
                               const struct fleet_view *view, const struct routed_model *drawn)
{
    choose(request, route, drawn, is_fallback(route, drawn) ? CHOICE_NO_ENGINE : CHOICE_WEIGHT);
    const struct routed_model *next = is_available(request, view, drawn)
                                          ? NULL
                                          : find_next(request, route, view, CHOICE_NO_ENGINE);
    if (!next)
        return;

    /* A model that has been scaled to zero comes back only if its demand shows. */
    const struct pool *pool = fleet_view_find(view, slice_of(drawn->name));
    if (pool)
        observe_passed_over(request, pool->model->name);
    choose(request, route, next, CHOICE_NO_ENGINE);
}

static bool has_several_targets(const struct model_route *route)
{
    size_t count = 0;
    for (size_t i = 0; i < route->target_count; i++)
        count += route->models[i].weight > 0;
    return count > 1;
}

/* The best target that has a weight. A tenant that may use none of those gets a fallback. */
static const struct routed_model *draw(const struct request *request,
                                       const struct model_route *route)
{
    struct ranking ranking = rank(request, route);
    for (size_t i = 0; i < ranking.count; i++) {
        if (ranking.models[i]->weight > 0 || is_fallback(route, ranking.models[i]))
            return ranking.models[i];
    }
    return NULL;
}

struct slice model_route_begin(struct request *request, const struct model_route *route,
                               const struct fleet_view *view)
{
    /* An upload or a handshake without a session id is a conversation by itself. */
    uint64_t conversation = request->input.inspection.conversation;
    request->route = (struct route_progress){
        .name_hash = route->name_hash,
        .conversation = hash_chain(conversation != 0 ? conversation : request->input.fingerprint,
                                   route->name_hash),
        .is_divided = has_several_targets(route),
    };
    const struct routed_model *drawn = draw(request, route);
    if (!drawn)
        return NO_SLICE;

    struct engine *engine = pin_queried_engine(request);
    const struct routed_model *served =
        engine ? find_on_engine(request, route, view, engine, NO_SLICE) : NULL;
    if (follows_response(request))
        begin_follow_up(request, route, drawn);
    else if (engine)
        choose(request, route, served ? served : drawn, CHOICE_REQUESTED_ENGINE);
    else
        begin_conversation(request, route, view, drawn);
    if (engine)
        engine_release(engine);
    return model_route_chosen(request);
}

/* A response that no engine has may be a provider's, unless the router remembers otherwise. */
static const struct routed_model *find_provider(const struct request *request,
                                                const struct model_route *route)
{
    struct ranking ranking = rank(request, route);
    for (size_t i = 0; i < ranking.count && recall_writer(request) == 0; i++) {
        if (is_provided(request, ranking.models[i]))
            return ranking.models[i];
    }
    return NULL;
}

void model_route_follow(struct request *request, const struct engine *holder, struct slice name)
{
    const struct model_route *route = model_route_of(request);
    struct fleet_view *view = holder ? fleet_view(request->proxy->router->fleet) : NULL;
    const struct routed_model *model = !holder ? find_provider(request, route)
                                       : view  ? find_on_engine(request, route, view, holder, name)
                                               : NULL;
    fleet_view_release(view);
    request->route.seeks_response = false;
    if (!model)
        return;

    request->route.is_change_due = model->name_hash != request->route.model_hash;
    choose(request, route, model, CHOICE_STORED_RESPONSE);
    if (holder)
        model_route_note_response(request, request->input.inspection.object_id);
}

/* A reply that has begun is continued by its own model, and only a holder can serve an object. */
static const struct routed_model *find_fallback(const struct request *request,
                                                enum model_choice cause)
{
    const struct model_route *route = model_route_of(request);
    if (!route || request->reply.status != 0 || request->routing.pin.engine ||
        request->route.choice == CHOICE_STORED_RESPONSE)
        return NULL;

    /* A job fills its engines on purpose, and its lines can wait for the model that they name. */
    if (cause == CHOICE_OVERLOAD && request->ticket.hold.is_batch)
        return NULL;

    struct fleet_view *view = fleet_view(request->proxy->router->fleet);
    const struct routed_model *model = view ? find_next(request, route, view, cause) : NULL;
    fleet_view_release(view);
    return model;
}

bool model_route_has_fallback(const struct request *request)
{
    return find_fallback(request, CHOICE_OVERLOAD) != NULL;
}

bool model_route_fall_back(struct request *request, enum model_choice cause)
{
    /* Load stays the cause for a request that it has driven from its target. */
    cause = request->route.choice == CHOICE_OVERLOAD ? CHOICE_OVERLOAD : cause;
    const struct routed_model *model = find_fallback(request, cause);
    if (!model)
        return false;
    choose(request, model_route_of(request), model, cause);
    request->route.is_change_due = true;
    return true;
}

void model_route_amend_decision(struct leg *leg)
{
    const struct request *request = leg->request;
    struct decision *decision = &leg->lease.decision;
    if (request->route.name_hash == 0)
        return;
    if (request->provider) {
        const struct policy *policy =
            policy_select(&request->proxy->router->policies, NO_SLICE, STAGE_WHOLE);
        *decision =
            leg->attempts > 0
                ? (struct decision){policy->algorithm, DECISION_RETRY, REASON_BACKEND_ERROR}
                : (struct decision){policy->algorithm, DECISION_PRIMARY, REASON_REQUESTED_ENDPOINT};
    }
    if (decision->kind == DECISION_RETRY)
        return;

    enum model_choice choice = request->route.choice;
    if (choice == CHOICE_NO_ENGINE || choice == CHOICE_OVERLOAD) {
        decision->kind = DECISION_FALLBACK;
        decision->reason =
            choice == CHOICE_OVERLOAD ? REASON_MODEL_OVERLOADED : REASON_MODEL_UNAVAILABLE;
    } else if (choice == CHOICE_WEIGHT && (request->route.is_divided || request->provider)) {
        decision->kind = DECISION_PRIMARY;
        decision->reason = REASON_MODEL_WEIGHT;
    }
}
