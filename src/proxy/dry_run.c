/* The end of a request that only asks where it would go. Nothing is sent, reserved or recorded. */
#include "proxy/request.h"

#include "base/json.h"
#include "proxy/respond.h"

/* Both legs of a split request, as if its prefill took no time. */
static enum placement_result place_legs(struct request *request, const struct pool *pool)
{
    struct leg *leg;
    enum placement_result result = request_place(request, pool, &leg);
    if (result == PLACEMENT_MADE && leg->role == ROLE_PREFILL)
        return split_place_decode(request, pool);
    if (result == PLACEMENT_HELD)
        request->reuse = leg->lease.reuse;
    return result;
}

static void write_answer(const struct request *request, enum placement_result result,
                         struct buffer *body)
{
    const struct leg *leg = &request->leg;
    bool has_choice = result == PLACEMENT_MADE || result == PLACEMENT_HELD;
    struct attempt_record *choice = has_choice ? leg->noted : NULL;
    if (choice)
        choice->explanation.decision = leg->lease.decision;
    body->failed = result == PLACEMENT_NO_MEMORY || (has_choice && !choice);

    buffer_append_byte(body, '{');
    json_add_text(body, "route", slice_of(request->endpoint->route));
    json_add_text(body, "model", slice_first(request->inspection.model, QUOTED_MODEL_BYTES_MAX));
    json_add_text(body, "provider", slice_of(request->provider ? request->provider->name : NULL));
    decision_write(choice ? choice->names : NULL, leg->lease.decision, body);
    enum awaited unless_held = result == PLACEMENT_FULL ? AWAITED_ENGINE : AWAITED_NOTHING;
    awaited_write(result == PLACEMENT_HELD ? AWAITED_OBJECTIVE : unless_held, body);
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

void request_dry_run(struct request *request, const struct pool *pool)
{
    /* Placements are noted as any request's are, but in a record that is in no shard. */
    request->observed.record = record_create(NO_SLICE, NO_SLICE);
    if (!request->observed.record) {
        request_out_of_memory(request);
        return;
    }
    struct buffer body = {0};
    write_answer(request, place_legs(request, pool), &body);
    record_destroy(request->observed.record);
    request->observed.record = NULL;

    request_settle(request, OUTCOME_SUCCESS);
    respond_as(&request->id, request->exchange, 200, "application/json", &body);
    request_destroy(request);
}
