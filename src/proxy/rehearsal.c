/* The end of a request that only asks where it would go. Nothing is sent, reserved or recorded. */
#include "proxy/request.h"

#include "base/json.h"
#include "proxy/respond.h"

#include <stdlib.h>

struct rehearsal {
    struct request *request;
    struct buffer legs; /* The items of a JSON array. */
    struct decision decision;
    struct reuse reuse;
    enum awaited awaited;
    bool is_fallback; /* The decode engine would do the prefill too, for want of another. */
};

/* NULL if no target could take it now. */
static const struct target *rehearse_leg(struct rehearsal *rehearsal,
                                         struct placement_request wanted)
{
    struct buffer *legs = &rehearsal->legs;
    struct explanation explanation;
    struct lease lease;
    wanted.explanation = &explanation;
    wanted.is_rehearsal = true;
    enum placement_result result = place(&rehearsal->request->proxy->placer, &wanted, &lease);
    if (rehearsal->is_fallback)
        explanation.decision.kind = DECISION_FALLBACK;

    struct attempt_record *attempt =
        result != PLACEMENT_NO_MEMORY ? attempt_record_create(&explanation, wanted.role) : NULL;
    legs->failed |= !attempt;
    if (attempt) {
        buffer_append_text(legs, legs->length > 0 ? ",{" : "{");
        attempt_record_write_placement(attempt, legs);
        buffer_append_byte(legs, '}');
        free(attempt);
    }

    if (result == PLACEMENT_HELD)
        rehearsal->awaited = AWAITED_OBJECTIVE;
    else if (result == PLACEMENT_FULL)
        rehearsal->awaited = AWAITED_ENGINE;

    if (result != PLACEMENT_MADE && result != PLACEMENT_HELD)
        return NULL;
    if (!wanted.prefilled)
        rehearsal->reuse = lease.reuse;
    rehearsal->decision = explanation.decision;
    return explanation.contenders[0].target;
}

static const struct target *rehearse_legs(struct rehearsal *rehearsal, const struct pool *pool)
{
    struct request *request = rehearsal->request;
    const struct router *router = request->proxy->router;
    struct placement_request last = leg_wants(&request->leg, pool);
    if (!request->connector) {
        request->hold.arrived_s = request->arrived_s;
        last.hold = &request->hold;
    }
    if (!request->connector || !split_has_two_legs(request))
        return rehearse_leg(rehearsal, last);

    if (router->options->given[OPTION_direct_tokens_max]) {
        struct placement_request direct = last;
        direct.uncached_tokens_max = &router->options->direct_tokens_max;
        const struct target *target = rehearse_leg(rehearsal, direct);
        if (target)
            return target;
        buffer_clear(&rehearsal->legs);
        rehearsal->awaited = AWAITED_NOTHING;
    }

    struct leg prefill = split_prefill_leg(request);
    struct placement_request first = leg_wants(&prefill, pool);
    first.needs_engine_id = request->connector->needs_engine_id;
    last.prefilled = rehearse_leg(rehearsal, first) != NULL;
    bool falls_back = router->options->decode_fallback && rehearsal->awaited == AWAITED_NOTHING;
    if (!last.prefilled && !falls_back)
        return NULL;
    rehearsal->is_fallback = !last.prefilled;
    return rehearse_leg(rehearsal, last);
}

void request_rehearse(struct request *request, const struct pool *pool)
{
    struct rehearsal rehearsal = {request};
    const struct target *target = pool ? rehearse_legs(&rehearsal, pool) : NULL;

    struct buffer body = {0};
    buffer_append_byte(&body, '{');
    json_add_text(&body, "route", slice_of(request->endpoint->route));
    json_add_text(&body, "model", slice_first(request->inspection.model, QUOTED_MODEL_BYTES_MAX));
    json_add_text(&body, "provider", slice_of(request->provider ? request->provider->name : NULL));
    decision_write(target ? target->name : NULL, rehearsal.decision, &body);
    awaited_write(rehearsal.awaited, &body);
    reuse_write(&rehearsal.reuse, &(struct usage){0}, &body);
    buffer_printf(&body, ",\"attempts\":[%.*s]}", SLICE_PRINT(buffer_slice(&rehearsal.legs)));
    body.failed |= rehearsal.legs.failed;
    buffer_free(&rehearsal.legs);

    request_settle(request, OUTCOME_SUCCESS);
    respond_as(&request->id, request->exchange, 200, "application/json", &body);
    request_destroy(request);
}
