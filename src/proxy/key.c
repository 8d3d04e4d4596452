/* The key step: reads the body, on the loop if it is small and on a helper thread if not. */
#include "proxy/steps.h"

#include "api/aliases.h"
#include "proxy/continuation/continuation.h"
#include "proxy/model_route.h"

#include <stdlib.h>

#define INLINE_BYTES_MAX MIB
#define FINGERPRINT_END_BYTES (2 * KIB)

/* The parser keeps four bytes for each byte that could start a token. */
enum {
    PARSER_BYTES_PER_BYTE = 4
};

struct keying {
    uv_work_t work;
    struct request *request;
    struct inspection_input input;
    bool is_renamed; /* The body is being read again, now that it has the model's real name. */
    enum inspection_status status;
    struct problem problem;
    size_t charged_bytes;
};

static enum body_format find_format(const struct request *request, struct slice content_type)
{
    const struct http_request *incoming = &request->input.http;
    bool known_path = request->endpoint->is_strict;
    if (incoming->body.length == 0 && !(known_path && slice_is(incoming->method, "POST")))
        return BODY_NONE;

    if (request->input.is_unreadable)
        return BODY_OPAQUE;
    if (http_is_media_type(content_type, "multipart/form-data"))
        return BODY_MULTIPART;

    /* `curl -d` labels JSON as a form, so on a known path the label is not believed. */
    if (known_path || !content_type.data || http_is_media_type(content_type, "application/json"))
        return BODY_JSON;

    /* Engines read JSON under other labels too, and no label may get a body past tenants' rules. */
    struct slice body = buffer_slice(&incoming->body);
    slice_skip(&body, "\xef\xbb\xbf");
    bool looks_like_json = slice_starts_with(slice_trim(body), "{");
    return looks_like_json && tenants_are_on(request->proxy->router->tenants) ? BODY_JSON
                                                                              : BODY_OPAQUE;
}

/*
 * The key has already hashed the prompt, so the two ends of a long body stand for the rest. The
 * method and some headers count too, since an engine may refuse one copy of a body for them alone.
 */
static uint64_t find_fingerprint(const struct request *request)
{
    static const char *const headers[] = {"authorization", "x-api-key", "content-type"};
    const struct http_request *incoming = &request->input.http;
    const struct routing_key *key = &request->input.inspection.key;
    struct slice body = buffer_slice(&incoming->body);
    uint64_t hash = hash_bytes(incoming->path, body.length);
    hash = hash_bytes(incoming->method, hash);
    for (size_t i = 0; i < COUNT_OF(headers); i++)
        hash = hash_bytes(http_head_find(&incoming->head, headers[i]), hash);

    /* Handshakes all look alike, and what one client then sends must not be held against others. */
    if (incoming->is_websocket)
        return hash_chain(hash, random_seed());
    if (key->count == 0 || body.length <= 2 * FINGERPRINT_END_BYTES)
        return hash_bytes(body, hash);

    hash = hash_bytes(slice_first(body, FINGERPRINT_END_BYTES), hash);
    hash = hash_bytes(slice_after(body, body.length - FINGERPRINT_END_BYTES), hash);
    return hash_chain(hash, key->blocks[key->count - 1].hash);
}

static void inspect(struct keying *keying)
{
    struct request *request = keying->request;
    keying->status = inspect_body(&keying->input, &request->input.inspection, &keying->problem);
    if (request->input.http.is_websocket && !tunnel_read_model(request))
        keying->status = INSPECTION_NO_MEMORY;

    /* A continuation is judged as the request that the client sent. */
    if (!request_move(request))
        request->input.fingerprint = find_fingerprint(request);
}

static void inspect_on_helper(uv_work_t *work)
{
    struct keying *keying = CONTAINER_OF(work, struct keying, work);
    struct router *router = keying->request->proxy->router;
    pthread_rwlock_rdlock(&router->settings_lock);
    inspect(keying);
    pthread_rwlock_unlock(&router->settings_lock);
}

static bool lacks_model(const struct request *request)
{
    return request->input.inspection.model.length == 0 && request->input.http.body.length > 0 &&
           request->endpoint->is_strict && request->proxy->router->options->requires_model;
}

static enum step read_body(struct request *request, bool is_renamed);

/* Every later step then sees the body that the engine will, and none need know of aliases. */
static enum step rename_model(struct request *request, struct slice name)
{
    struct input *input = &request->input;
    if (input->http.is_websocket) {
        if (!tunnel_rename_model(request, name))
            return request_out_of_memory(request);
    } else if (!body_rename_model(&input->http.body, input->http.budget, &input->inspection,
                                  name)) {
        return request_fail(request, OUTCOME_EXHAUSTED,
                            "the router has no room for more bodies (--max-buffered-bytes)");
    }
    inspection_free(&input->inspection);
    request->text_bytes = 0;
    return read_body(request, true);
}

static enum step resolve_name(struct request *request, const struct fleet_view *view)
{
    struct inspection *inspection = &request->input.inspection;
    struct slice name = model_resolve_name(request, view);
    const struct model_route *route = model_route_of(request);
    if (tenancy_check_model(request, route ? slice_of(route->name) : name) == STEP_FAIL)
        return STEP_FAIL;
    if (route && name.length == 0)
        return request_fail(request, OUTCOME_FORBIDDEN,
                            "the route '%s' leads only to providers' models that the tenant %s may "
                            "not use",
                            route->name, request->tenant->name);

    if (!slice_equal(name, inspection->model))
        return rename_model(request, name);
    if (!inspection->is_partial)
        return model_settle(request, view);
    inspection_free(inspection);
    return read_body(request, true);
}

static enum step proceed(const struct keying *keying)
{
    struct request *request = keying->request;
    const struct inspection *inspection = &request->input.inspection;
    if (keying->status == INSPECTION_INVALID)
        return request_fail(request, OUTCOME_INVALID, "%s", keying->problem.message);
    if (keying->status == INSPECTION_NO_MEMORY)
        return request_out_of_memory(request);
    if (lacks_model(request))
        return request_fail(request, OUTCOME_INVALID, "the request names no model: set 'model'");
    if (tenancy_prepare(request) == STEP_FAIL)
        return STEP_FAIL;

    const struct routing_key *key = &inspection->key;
    if (key->count > 0 && key->blocks[key->count - 1].fixed_tokens == 0 &&
        endpoint_knows_prompt(request->endpoint))
        request->text_bytes = key->blocks[key->count - 1].text_bytes;

    struct fleet_view *view = fleet_view(request->proxy->router->fleet);
    if (!view)
        return request_out_of_memory(request);
    enum step step = keying->is_renamed ? model_settle(request, view) : resolve_name(request, view);
    fleet_view_release(view);
    return step;
}

static unsigned find_needs(const struct request *request)
{
    const struct router *router = request->proxy->router;
    return router->needs | router->policies.needs | (request_move(request) ? NEEDS_OUTLINE : 0);
}

/* A reload may have come meanwhile, with policies that need more of the body. */
static enum step proceed_or_repeat(struct request *request)
{
    const struct keying *keying = request->input.keying;
    const struct router *router = request->proxy->router;
    if (keying->input.needs == find_needs(request) &&
        request->routing.connector == router->connector)
        return proceed(keying);
    inspection_free(&request->input.inspection);
    return read_body(request, keying->is_renamed);
}

static void after_helper(uv_work_t *work, int status)
{
    (void)status;
    struct keying *keying = CONTAINER_OF(work, struct keying, work);
    budget_return(keying->request->input.http.budget, keying->charged_bytes);
    request_return_from_helper(keying->request, proceed_or_repeat);
    free(keying);
}

static enum step hand_to_helper(const struct keying *plan)
{
    struct request *request = plan->request;
    struct budget *budget = request->input.http.budget;
    size_t charge =
        plan->input.format == BODY_JSON ? plan->input.body.length * PARSER_BYTES_PER_BYTE : 0;
    size_t ceiling = http_body_ceiling(budget->limit, plan->input.body.length);
    if (charge + plan->input.body.length > ceiling)
        return request_fail(request, OUTCOME_TOO_LARGE,
                            "the request body is too large: parsing it would take five times its "
                            "size, which is more than seven eighths of --max-buffered-bytes");

    struct keying *keying = request->input.keying = malloc(sizeof *keying);
    if (!keying || !budget_take_within(budget, charge, ceiling)) {
        free(keying);
        return request_fail(request, OUTCOME_EXHAUSTED,
                            "the router has no room to parse this body (--max-buffered-bytes)");
    }

    *keying = *plan;
    keying->charged_bytes = charge;
    request->is_on_helper = true;
    uv_queue_work(&request->proxy->loop->uv, &keying->work, inspect_on_helper, after_helper);
    return STEP_WAIT;
}

static enum step read_body(struct request *request, bool is_renamed)
{
    const struct router *router = request->proxy->router;
    struct slice content_type = http_head_find(&request->input.http.head, "content-type");
    request->routing.connector = router->connector;
    request->leg.role = router->connector ? ROLE_DECODE : ROLE_WHOLE;
    request->routing.may_ask_feeds =
        router->options->lmcache_coordinator || !holdings_are_empty(router->placement->holdings);

    struct keying keying = {
        .request = request,
        .is_renamed = is_renamed,
        .input.endpoint = request->endpoint,
        .input.format = find_format(request, content_type),
        .input.content_type = content_type,
        .input.body = buffer_slice(&request->input.http.body),
        .input.headers = request->input.http.head.headers,
        .input.find_header = http_find_header,
        .input.options = router->options,
        .input.seed = router->hash_seed,
        .input.needs = find_needs(request),
        .input.may_name_route = !is_renamed,
        .input.wants_token_ids = request->routing.may_ask_feeds,
        .input.wants_session_text = routing_log_is_on(router->options),
    };

    if (keying.input.body.length > INLINE_BYTES_MAX)
        return hand_to_helper(&keying);
    inspect(&keying);
    return proceed(&keying);
}

enum step step_key(struct request *request)
{
    /* The body that is kept for a continuation has the model's real name. */
    return read_body(request, request_move(request) != NULL);
}

enum step step_change_model(struct request *request)
{
    struct leg *leg = &request->leg;
    leg_end_attempt(leg, VERDICT_NONE);
    wait_start_over(request);
    request_forget_routing(request);
    buffer_free(&leg->failed);
    *leg = (struct leg){.request = request};
    request->reuse = (struct reuse){0};
    request->route.is_change_due = false;
    request->route.has_changed = true;
    model_release(request->model);
    request->model = NULL;
    return rename_model(request, model_adopt(request, model_route_chosen(request)));
}
