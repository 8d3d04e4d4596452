/* The key step: reads the body, on the loop if it is small and on a helper thread if not. */
#include "proxy/request.h"

#include "api/aliases.h"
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
    const struct http_request *incoming = &request->incoming;
    bool known_path = request->endpoint != &endpoint_other;
    if (incoming->body.length == 0 && !(known_path && slice_is(incoming->method, "POST")))
        return BODY_NONE;

    struct slice encoding = http_head_find(&incoming->head, "content-encoding");
    if (encoding.length > 0 && !slice_is_caseless(encoding, "identity"))
        return BODY_OPAQUE;
    if (http_is_media_type(content_type, "multipart/form-data"))
        return BODY_MULTIPART;

    /* `curl -d` labels JSON as a form, so on a known path the label is not believed. */
    if (known_path || !content_type.data || http_is_media_type(content_type, "application/json"))
        return BODY_JSON;
    return BODY_OPAQUE;
}

/*
 * The key has already hashed the prompt, so the two ends of a long body stand for the rest. The
 * credentials count too, since an engine may accept one copy of a body and refuse another for them.
 */
static uint64_t find_fingerprint(const struct request *request)
{
    const struct http_request *incoming = &request->incoming;
    const struct routing_key *key = &request->inspection.key;
    struct slice body = buffer_slice(&incoming->body);
    uint64_t hash = hash_bytes(incoming->path, body.length);
    hash = hash_bytes(http_head_find(&incoming->head, "authorization"), hash);
    if (key->count == 0 || body.length <= 2 * FINGERPRINT_END_BYTES)
        return hash_bytes(body, hash);

    hash = hash_bytes(slice_first(body, FINGERPRINT_END_BYTES), hash);
    hash = hash_bytes(slice_after(body, body.length - FINGERPRINT_END_BYTES), hash);
    return hash_chain(hash, key->blocks[key->count - 1].hash);
}

static void inspect(struct keying *keying)
{
    struct request *request = keying->request;
    keying->status = inspect_body(&keying->input, &request->inspection, &keying->problem);
    request->fingerprint = find_fingerprint(request);
}

static void inspect_on_helper(uv_work_t *work)
{
    struct keying *keying = CONTAINER_OF(work, struct keying, work);
    struct router *router = keying->request->proxy->router;
    pthread_rwlock_rdlock(&router->settings_lock);
    inspect(keying);
    pthread_rwlock_unlock(&router->settings_lock);
}

const struct pool *request_pool(const struct request *request, const struct fleet_view *view)
{
    if (request->inspection.model.length == 0)
        return &view->everyone;

    const struct pool *pool = fleet_view_find(view, request->inspection.model);
    bool learns_models = request->proxy->router->options->learns_models;
    bool is_unlisted = !pool || (pool->count == 0 && !pool->model->is_expected);
    if (is_unlisted && learns_models && view->unlisted.count > 0)
        return &view->unlisted;

    /* With no engine to learn from, a model is unavailable rather than unknown. */
    bool knows_none =
        view->engine_count == 0 && request->proxy->router->options->expected_models.count == 0;
    return !pool && learns_models && knows_none ? &view->unlisted : pool;
}

static bool lacks_model(const struct request *request)
{
    return request->inspection.model.length == 0 && request->incoming.body.length > 0 &&
           request->endpoint != &endpoint_other && request->proxy->router->options->requires_model;
}

/* A known model that has no engine may be tried on the others, but the demand is still its own. */
static const char *demanded_model(const struct fleet_view *view, const struct pool *pool,
                                  struct slice name)
{
    const struct pool *known = pool == &view->unlisted ? fleet_view_find(view, name) : NULL;
    return (known ? known : pool)->model->name;
}

static void settle_model(struct request *request, const struct fleet_view *view)
{
    struct slice name = request->inspection.model;
    const struct pool *pool = request_pool(request, view);
    if (!pool) {
        request_fail(request, OUTCOME_UNKNOWN_MODEL, "no engine serves the model '%.*s'",
                     SLICE_PRINT(slice_first(name, QUOTED_MODEL_BYTES_MAX)));
        return;
    }

    request->model = model_retain(pool->model);
    const struct router *router = request->proxy->router;
    request->leg.policy =
        policy_select(&router->policies, name, router->connector ? STAGE_DECODE : STAGE_WHOLE);
    request->needs = router->needs | request->leg.policy->needs;
    if (router->connector)
        request->needs |= policy_select(&router->policies, name, STAGE_PREFILL)->needs;

    if ((request->needs & NEEDS_OUTLINE) && request->inspection.is_uneditable) {
        request_fail(request, OUTCOME_INVALID, "the request body has more than %d members",
                     OUTLINE_MEMBERS_MAX);
        return;
    }

    routing_key_set_model(&request->inspection.key, name);
    observe_demand(request, demanded_model(view, pool, name));
    if (request_pin_by_query(request, pool))
        request_admit(request);
}

static void read_body(struct request *request, bool is_renamed);

/* Every later step then sees the body that the engine will, and none need know of aliases. */
static void rename_model(struct request *request, struct slice name)
{
    struct http_request *incoming = &request->incoming;
    if (!body_rename_model(&incoming->body, incoming->budget, &request->inspection, name)) {
        request_fail(request, OUTCOME_EXHAUSTED,
                     "the router has no room for more bodies (--max-buffered-bytes)");
        return;
    }
    inspection_free(&request->inspection);
    request->text_bytes = 0;
    read_body(request, true);
}

static void settle_name(struct request *request, const struct fleet_view *view, bool is_renamed)
{
    struct slice name =
        is_renamed ? request->inspection.model : request_resolve_name(request, view);
    if (!is_renamed && !slice_equal(name, request->inspection.model)) {
        rename_model(request, name);
    } else if (request->provider) {
        request->model = model_retain(view->everyone.model);
        observe_demand(request, providers_find(request->proxy->router->providers, name)->id);
        request_admit(request);
    } else {
        settle_model(request, view);
    }
}

static void proceed(const struct keying *keying)
{
    struct request *request = keying->request;
    if (keying->status == INSPECTION_INVALID) {
        request_fail(request, OUTCOME_INVALID, "%s", keying->problem.message);
        return;
    }
    if (keying->status == INSPECTION_NO_MEMORY) {
        request_out_of_memory(request);
        return;
    }

    if (lacks_model(request)) {
        request_fail(request, OUTCOME_INVALID, "the request names no model: set 'model'");
        return;
    }

    const struct routing_key *key = &request->inspection.key;
    if (key->count > 0 && key->blocks[key->count - 1].fixed_tokens == 0 &&
        request->endpoint != &endpoint_other)
        request->text_bytes = key->blocks[key->count - 1].text_bytes;

    struct fleet_view *view = fleet_view(request->proxy->router->fleet);
    if (view)
        settle_name(request, view, keying->is_renamed);
    else
        request_out_of_memory(request);
    fleet_view_release(view);
}

/* A reload may have come meanwhile, with policies that need more of the body. */
static void proceed_or_repeat(const struct keying *keying)
{
    struct request *request = keying->request;
    const struct router *router = request->proxy->router;
    if (keying->input.needs == (router->needs | router->policies.needs) &&
        request->connector == router->connector) {
        proceed(keying);
        return;
    }
    inspection_free(&request->inspection);
    read_body(request, keying->is_renamed);
}

static void after_helper(uv_work_t *work, int status)
{
    (void)status;
    struct keying *keying = CONTAINER_OF(work, struct keying, work);
    struct request *request = keying->request;
    budget_return(request->incoming.budget, keying->charged_bytes);
    if (request_back_from_helper(request))
        proceed_or_repeat(keying);
    free(keying);
}

static void hand_to_helper(const struct keying *plan)
{
    struct request *request = plan->request;
    size_t charge =
        plan->input.format == BODY_JSON ? plan->input.body.length * PARSER_BYTES_PER_BYTE : 0;
    if (charge + plan->input.body.length > request->incoming.budget->limit) {
        request_fail(request, OUTCOME_TOO_LARGE,
                     "the request body is too large: parsing it would take five times its size, "
                     "which is more than --max-buffered-bytes");
        return;
    }

    struct keying *keying = malloc(sizeof *keying);
    if (!keying || !budget_take(request->incoming.budget, charge)) {
        free(keying);
        request_fail(request, OUTCOME_EXHAUSTED,
                     "the router has no room to parse this body (--max-buffered-bytes)");
        return;
    }

    *keying = *plan;
    keying->charged_bytes = charge;
    request->on_helper = true;
    uv_queue_work(&request->proxy->loop->uv, &keying->work, inspect_on_helper, after_helper);
}

static void read_body(struct request *request, bool is_renamed)
{
    const struct router *router = request->proxy->router;
    struct slice content_type = http_head_find(&request->incoming.head, "content-type");
    request->connector = router->connector;
    request->leg.role = router->connector ? ROLE_DECODE : ROLE_WHOLE;
    request->may_ask_feeds =
        router->options->lmcache_coordinator || !holdings_are_empty(router->placement->holdings);

    struct keying keying = {
        .request = request,
        .is_renamed = is_renamed,
        .input.endpoint = request->endpoint,
        .input.format = find_format(request, content_type),
        .input.content_type = content_type,
        .input.body = buffer_slice(&request->incoming.body),
        .input.headers = request->incoming.head.headers,
        .input.find_header = http_find_header,
        .input.options = router->options,
        .input.seed = router->hash_seed,
        .input.needs = router->needs | router->policies.needs,
        .input.wants_token_ids = request->may_ask_feeds,
        .input.wants_session_text = routing_log_is_on(router->options),
    };

    if (keying.input.body.length > INLINE_BYTES_MAX) {
        hand_to_helper(&keying);
    } else {
        inspect(&keying);
        proceed(&keying);
    }
}

void request_key(struct request *request)
{
    read_body(request, false);
}
