/* The steps of a request that only asks where it would go. Nothing is sent, reserved or recorded.
 */
#include "proxy/steps.h"

#include "base/json.h"
#include "proxy/model_route.h"
#include "proxy/respond.h"
#include "proxy/split.h"

enum step step_recall(struct request *request)
{
    if (request->provider)
        return STEP_GO_ON;
    step_pin(request);
    return lookup_recall(request);
}

/* Both legs of a split request, as if its prefill took no time. */
static enum placement_result place_legs(struct request *request, const struct pool *pool)
{
    enum role role;
    enum placement_result result = place_next_leg(request, pool, &role);
    if (result == PLACEMENT_MADE && role == ROLE_PREFILL)
        return split_place_decode(request, pool);
    if (result == PLACEMENT_HELD)
        request->reuse = request->leg.lease.reuse;
    return result;
}

static void write_answer(struct request *request, enum placement_result result, struct buffer *body)
{
    struct leg *leg = &request->leg;
    const struct model_route *route = model_route_of(request);
    model_route_amend_decision(leg);
    bool has_choice = result == PLACEMENT_MADE || result == PLACEMENT_HELD;
    struct attempt_record *choice = has_choice ? leg->noted : NULL;
    if (choice)
        choice->explanation.decision = leg->lease.decision;
    body->failed = result == PLACEMENT_NO_MEMORY || (has_choice && !choice);

    buffer_append_byte(body, '{');
    json_add_text(body, "route", slice_of(request->endpoint->route));
    json_add_text(body, "model",
                  slice_first(request->input.inspection.model, QUOTED_MODEL_BYTES_MAX));
    json_add_text(body, "provider", slice_of(request->provider ? request->provider->name : NULL));
    model_choice_write(route ? route->name : NULL, request->route.choice, body);
    decision_write(choice ? choice->names : NULL,
                   choice || request->provider ? leg->lease.decision : (struct decision){0}, body);
    bool would_wait = result == PLACEMENT_FULL || result == PLACEMENT_HELD;
    awaited_write(would_wait ? awaited_after(&request->ticket, result) : AWAITED_NOTHING, body);
    reuse_write(&request->reuse, &(struct usage){0}, body);

    const struct list *attempts = &request->observed.record->attempts;
    buffer_append_text(body, ",\"attempts\":[");
    LIST_EACH (link, attempts) {
        buffer_append_text(body, link == attempts->next ? "{" : ",{");
        attempt_record_write_placement(CONTAINER_OF(link, struct attempt_record, link), body);
        buffer_append_byte(body, '}');
    }
    buffer_append_text(body, "]}");
}

enum step step_explain(struct request *request)
{
    /* Placements are noted as any request's are, but in a record that the journal never sees. */
    struct record *record = request->observed.record = record_create(NO_SLICE, NO_SLICE, NO_SLICE);
    struct fleet_view *view = record ? fleet_view(request->proxy->router->fleet) : NULL;
    struct buffer *body = &request->reply.edited;
    if (view)
        write_answer(request,
                     place_legs(request, request->provider ? NULL : request_pool(request, view)),
                     body);
    fleet_view_release(view);
    if (record)
        record_destroy(record);
    request->observed.record = NULL;
    if (!view || body->failed)
        return request_out_of_memory(request);

    respond_begin(&request->id, request->client, 200, "application/json", body);
    request->reply.piece.text = buffer_slice(body);
    return STEP_GO_ON;
}
