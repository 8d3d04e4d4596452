/* The place step. */
#include "proxy/request.h"

#include "base/clock.h"

struct placement_request leg_wants(const struct leg *leg, const struct pool *pool)
{
    struct request *request = leg->request;
    bool is_pinned = pool && leg_is_pinned(leg);
    uint64_t fingerprint = request_fingerprint(request, leg->role);
    double now_s = clock_now_s();
    return (struct placement_request){
        .pool = is_pinned ? pin_narrow(&request->pin, pool) : pool,
        .role = leg->role,
        .policy = leg->policy,
        .key = &request->inspection.key,
        .exact = request->exact,
        .streamed = request->inspection.streamed || leg->role == ROLE_PREFILL,
        .now_s = now_s,
        .hold = request->connector ? NULL : &request->hold,
        .is_pinned = is_pinned,
        .is_retry = leg->attempts > 0,
        .failed = (const void *)leg->failed.data,
        .failed_count = leg->failed.length / sizeof(struct engine *),
        .fingerprint = fingerprint,
        .precedent =
            quarantine_recall(&request->proxy->router->placement->lease_table, fingerprint, now_s),
        .is_dry_run = request->is_dry_run,
    };
}

enum placement_result leg_place(struct leg *leg, const struct placement_request *wanted)
{
    struct request *request = leg->request;
    if (!wanted->is_dry_run && request_must_yield(request, leg->role))
        return placement_has_candidate(wanted) ? PLACEMENT_FULL : PLACEMENT_NO_CANDIDATE;

    struct explanation explanation;
    struct placement_request explained = *wanted;
    explained.explanation = request->observed.record ? &explanation : NULL;

    enum placement_result result = place(&request->proxy->placer, &explained, &leg->lease);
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

void request_unplaced(struct request *request, enum role role, enum placement_result result)
{
    if (result == PLACEMENT_NO_MEMORY)
        request_out_of_memory(request);
    else if (result == PLACEMENT_FULL || !request_report_setback(request))
        request_wait_for_engine(request, role, result == PLACEMENT_FULL);
}

enum placement_result request_place(struct request *request, const struct pool *pool,
                                    struct leg **leg)
{
    *leg = &request->leg;
    if (!pool)
        return PLACEMENT_NO_CANDIDATE;
    if (request->connector)
        return split_place(request, pool, leg);

    struct placement_request wanted = leg_wants(*leg, pool);
    return leg_place(*leg, &wanted);
}

static void dispatch(struct request *request, const struct pool *pool)
{
    struct leg *leg;
    enum placement_result result = request_place(request, pool, &leg);
    if (result == PLACEMENT_HELD)
        request_hold(request);
    else if (result != PLACEMENT_MADE)
        request_unplaced(request, leg->role, result);
    else if (request->split)
        split_send(leg, pool);
    else
        leg_send(leg, &(struct edits){0}, NULL);
}

void request_dispatch(struct request *request)
{
    struct fleet_view *view = fleet_view(request->proxy->router->fleet);
    if (!view)
        request_out_of_memory(request);
    else if (request->is_dry_run)
        request_dry_run(request, request_pool(request, view));
    else if (request_vet(request, view) && request_regain_slot(request))
        dispatch(request, request_pool(request, view));
    fleet_view_release(view);
}
