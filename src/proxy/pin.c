/*
 * Requests that only one engine can serve: the one that ?id= names, or the one that holds a stored
 * response. Holders are noted as replies pass. An id that this router has not seen, or has
 * forgotten, is searched for by asking each engine to show that response.
 */
#include "proxy/steps.h"

#include "api/responses.h"
#include "proxy/clients.h"
#include "proxy/fanout.h"

#include <stdlib.h>

struct search {
    struct fanout *fanout;
    bool is_in_doubt; /* An engine that could hold the response has not said that it does not. */
    char path[];
};

static uint64_t holder_name(const struct engine *engine)
{
    return hash_chain(engine->url.origin, hash_bytes(slice_of(engine->url.path), 0)) | 1;
}

static struct slice followed_id(const struct request *request)
{
    const struct http_request *incoming = &request->input.http;
    if (request->endpoint->creates == OBJECT_RESPONSE)
        return request->input.inspection.previous_response;
    if (!slice_starts_with(incoming->path, RESPONSES_PATH))
        return NO_SLICE;
    struct slice id = response_id_in_path(incoming->method, incoming->path);
    return id.data ? id : request->input.inspection.previous_response;
}

enum step pin_by_query(struct request *request, const struct pool *pool)
{
    const struct router *router = request->proxy->router;
    char storage[PATH_BYTES_MAX];
    struct slice id = query_find(request->input.http.target, "id", storage);
    if (id.length == 0)
        return STEP_GO_ON;

    /* Clients of vllm-project/router have been free to mean something else by it. */
    struct engine *engine = request->routing.pin.engine = fleet_find_by_id(router->fleet, id);
    if (engine ? pool_narrow(pool, engine).count > 0 : !router->options->refuses_unknown_engine_id)
        return STEP_GO_ON;
    if (!engine)
        return request_fail(request, OUTCOME_NO_ENGINE, "no engine has the id '%.*s'; see /engines",
                            SLICE_PRINT(slice_first(id, 64)));
    return request_fail(
        request, OUTCOME_NO_ENGINE, "the engine that ?id= names does not serve the model '%.*s'",
        SLICE_PRINT(slice_first(request->input.inspection.model, QUOTED_MODEL_BYTES_MAX)));
}

static void end_search(struct pin *pin)
{
    if (pin->search)
        fanout_destroy(pin->search->fanout);
    free(pin->search);
    pin->search = NULL;
}

void pin_free(struct pin *pin)
{
    end_search(pin);
    if (pin->engine)
        engine_release(pin->engine);
    pin->engine = NULL;
}

static bool on_heard(void *owner, struct engine *engine, const char *path,
                     const struct http_fetched *answer)
{
    (void)path;
    struct request *request = owner;
    if (answer->status == 200) {
        request->routing.pin.engine = engine_retain(engine);
        response_holders_note(request->proxy->router->response_holders, followed_id(request),
                              holder_name(engine));
        return false;
    }

    /* Where nothing listens, the process has gone, and its responses with it. */
    bool has_denied = answer->status == 0 ? answer->failure == CALL_FAILURE_REFUSED
                                          : verdict_of_status(answer->status) == VERDICT_REFUSED;
    request->routing.pin.search->is_in_doubt |= !has_denied;
    return true;
}

/* If all deny it, any engine gets the request, and refuses it in its own words. */
static void on_searched(void *owner)
{
    struct request *request = owner;
    bool is_in_doubt = request->routing.pin.search->is_in_doubt;
    end_search(&request->routing.pin);
    request_advance(
        request, is_in_doubt && !request->routing.pin.engine
                     ? request_fail(request, OUTCOME_NO_ENGINE,
                                    "an engine that may hold the stored response does not answer")
                     : STEP_GO_ON);
}

static bool create_search(struct request *request, struct slice id, bool is_in_doubt)
{
    const struct options *options = request->proxy->router->options;
    size_t path_bytes = sizeof RESPONSES_PATH "/" + id.length;
    struct search *search = request->routing.pin.search = malloc(sizeof *search + path_bytes);
    if (!search)
        return false;
    snprintf(search->path, path_bytes, RESPONSES_PATH "/%.*s", SLICE_PRINT(id));

    struct buffer headers = {0};
    client_write_credential(options, &request->input.http, &headers);
    struct fanout_plan plan = {
        .headers = buffer_slice(&headers),
        .discards_replies = true,
        .timeout_s = options->health_timeout_s,
        .heard = on_heard,
        .finished = on_searched,
        .owner = request,
    };
    search->is_in_doubt = is_in_doubt;
    search->fanout = headers.failed ? NULL : fanout_create(&request->proxy->pool, &plan);
    buffer_free(&headers);
    return search->fanout != NULL;
}

/* An engine's ranks stand together in a pool, and share its store. */
static struct engine *possible_holder(const struct request *request, const struct pool *pool,
                                      size_t position)
{
    struct engine *engine = pool->targets[position]->engine;
    bool is_repeat = position > 0 && pool->targets[position - 1]->engine == engine;
    return !is_repeat && engine->roles >> request->leg.role & 1 ? engine : NULL;
}

static enum step search_pool(struct request *request, const struct pool *pool, struct slice id,
                             bool is_in_doubt)
{
    bool has_room = create_search(request, id, is_in_doubt);
    for (size_t i = 0; i < pool->count && has_room; i++) {
        struct engine *engine = possible_holder(request, pool, i);
        const struct search *search = request->routing.pin.search;
        if (engine && engine->healthy)
            has_room = fanout_ask(search->fanout, engine, "GET", search->path);
    }
    return has_room ? STEP_WAIT : request_out_of_memory(request);
}

static enum step find_holder(struct request *request, const struct pool *pool, struct slice id,
                             bool may_search)
{
    uint64_t name = response_holders_find(request->proxy->router->response_holders, id);
    struct engine *holder = NULL;
    size_t count = 0;
    for (size_t i = 0; i < pool->count; i++) {
        struct engine *engine = possible_holder(request, pool, i);
        count += engine != NULL;
        if (engine && name != 0 && holder_name(engine) == name)
            holder = engine;
    }

    /* Engines may share a store, so the others are worth asking while the holder is down. */
    if (!(holder && holder->healthy) && count > 1 && response_id_is_plain(id) && may_search)
        return search_pool(request, pool, id, holder != NULL);
    request->routing.pin.engine = holder ? engine_retain(holder) : NULL;
    return STEP_GO_ON;
}

static enum step pin_to_holder(struct request *request, bool may_search)
{
    struct slice id = followed_id(request);
    request->routing.pin.is_follow_up = id.length > 0;
    if (id.length == 0 || request->routing.pin.engine)
        return STEP_GO_ON;

    struct fleet_view *view = fleet_view(request->proxy->router->fleet);
    const struct pool *pool = view ? request_pool(request, view) : NULL;
    enum step step = pool ? find_holder(request, pool, id, may_search) : STEP_GO_ON;
    fleet_view_release(view);
    return step;
}

enum step step_pin(struct request *request)
{
    return pin_to_holder(request, true);
}

void pin_recall(struct request *request)
{
    pin_to_holder(request, false);
}

void pin_note_holder(struct request *request, struct slice reply)
{
    struct slice id = response_id_in_reply(reply);
    if (id.length > 0)
        response_holders_note(request->proxy->router->response_holders, id,
                              holder_name(request->leg.lease.target->engine));
}
