/* The place step: gets a lease for the leg that is due, or has the request wait. */
#include "proxy/steps.h"

#include "base/clock.h"
#include "proxy/continuation/continuation.h"
#include "proxy/split.h"

static bool is_pinned(const struct request *request, enum role role)
{
    /* In a split fleet the engine has one role, and the other leg is placed as usual. */
    const struct engine *engine = request->routing.pin.engine;
    return engine && (engine->roles == 0 || engine->roles >> role & 1);
}

static bool has_setback(const struct request *request)
{
    const struct setback *setback = &request->routing.setback;
    return setback->refusal || setback->failure != CALL_FAILURE_NONE;
}

/* Requests that may not use every engine wait apart, or they would keep others from the rest. */
static struct flow_key flow_of(const struct request *request, enum role role)
{
    const struct engine *pinned = request->routing.pin.engine;
    if (has_setback(request))
        return (struct flow_key){FLOW_RETRY, role, request->model, (uintptr_t)request};
    if (pinned)
        return (struct flow_key){FLOW_ENGINE, role, request->model, engine_id(pinned)};
    return (struct flow_key){FLOW_MODEL, role, request->model};
}

/* In a split fleet tenants take turns for the prefill, and the background yields in both roles. */
static bool may_hold(const struct leg *leg)
{
    const struct request *request = leg->request;
    const struct hold *hold = &request->ticket.hold;
    return request->endpoint->kind == ROUTE_INFERENCE &&
           (!request->routing.connector || hold->is_background ||
            (hold->is_shared && leg->role == ROLE_PREFILL));
}

struct placement_request leg_wants(const struct leg *leg, const struct pool *pool)
{
    struct request *request = leg->request;
    struct routing *routing = &request->routing;
    const struct move *move = request_move(request);
    struct placement_request wanted = {
        .pool = pool,
        .role = leg->role,
        .policy = leg->policy,
        .key = &request->input.inspection.key,
        .exact = routing->exact,
        .streamed = request->input.inspection.streamed || leg->role == ROLE_PREFILL,
        .now_s = clock_now_s(),
        .hold = may_hold(leg) ? &request->ticket.hold : NULL,
        .is_pinned = pool && is_pinned(request, leg->role),
        .output_tokens_max = request->input.inspection.output_tokens_max,
        .refused_context_tokens = routing->refused_context_tokens,
        .makes = move ? move->join->plan.makes : 0,
        .is_retry = leg->attempts > 0 || move,
        .failed = (const void *)leg->failed.data,
        .failed_count = leg->failed.length / sizeof(struct engine *),
        .fingerprint = request_fingerprint(request, leg->role),
        .is_dry_run = request->is_dry_run,
    };
    wanted.precedent = quarantine_recall(&request->proxy->router->placement->lease_table,
                                         wanted.fingerprint, wanted.now_s);
    if (wanted.is_pinned) {
        routing->pin.pool = pool_narrow(pool, routing->pin.engine);
        wanted.pool = &routing->pin.pool;
    }
    return wanted;
}

enum placement_result leg_place(struct leg *leg, const struct placement_request *wanted)
{
    struct request *request = leg->request;
    struct flow_key flow = flow_of(request, leg->role);
    struct scheduler *scheduler = &request->proxy->router->scheduler;
    if (!wanted->is_dry_run && scheduler_must_yield(scheduler, &request->ticket, &flow))
        return placement_has_candidate(wanted) ? PLACEMENT_FULL : PLACEMENT_NO_CANDIDATE;

    struct explanation explanation;
    struct placement_request explained = *wanted;
    explained.explanation = request->observed.record ? &explanation : NULL;

    enum placement_result result = scheduler_place(
        scheduler, &request->ticket, &request->proxy->placer, &explained, &leg->lease);
    if (result == PLACEMENT_MADE && !wanted->prefilled)
        reuse_revise(&request->reuse, leg->lease.reuse);

    /* Finding that a request cannot skip its prefill is no setback worth telling. */
    if (result == PLACEMENT_MADE || (result != PLACEMENT_NO_MEMORY && !wanted->uncached_tokens_max))
        observe_placement(leg, &explanation);
    return result;
}

bool leg_has_candidate(const struct leg *leg)
{
    struct fleet_view *view = fleet_view(leg->request->proxy->router->fleet);
    const struct pool *pool = view ? request_pool(leg->request, view) : NULL;
    struct placement_request wanted = leg_wants(leg, pool);
    bool found = pool && placement_has_candidate(&wanted);
    fleet_view_release(view);
    return found;
}

enum placement_result place_next_leg(struct request *request, const struct pool *pool,
                                     enum role *role)
{
    *role = request->leg.role;
    if (!pool)
        return PLACEMENT_NO_CANDIDATE;
    if (request->routing.connector)
        return split_place(request, pool, role);

    struct placement_request wanted = leg_wants(&request->leg, pool);
    return leg_place(&request->leg, &wanted);
}

static enum step place_or_wait(struct request *request, const struct pool *pool)
{
    if (!scheduler_regain_slot(&request->proxy->router->scheduler, &request->ticket))
        return wait_for(request, request->routing.flow, AWAITED_SLOT);

    enum role role;
    enum placement_result result = place_next_leg(request, pool, &role);
    if (result == PLACEMENT_MADE && role == ROLE_PREFILL) {
        role = ROLE_DECODE;
        result = split_pair(request, pool);
    }

    if (result == PLACEMENT_NO_MEMORY)
        return request_out_of_memory(request);
    if (result != PLACEMENT_MADE && (result != PLACEMENT_NO_CANDIDATE || !has_setback(request)))
        return wait_for(request, flow_of(request, role), awaited_after(&request->ticket, result));
    wait_stop(request);
    return result == PLACEMENT_MADE ? STEP_GO_ON : report_setback(request);
}

enum step step_place(struct request *request)
{
    struct fleet_view *view = fleet_view(request->proxy->router->fleet);
    enum step step = view ? vet(request, view) : request_out_of_memory(request);
    if (step == STEP_GO_ON)
        step = place_or_wait(request, request_pool(request, view));
    fleet_view_release(view);
    return step;
}
