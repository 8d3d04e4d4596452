/* The send step, and the beginning and end of each attempt. */
#include "proxy/steps.h"

#include "base/clock.h"
#include "proxy/continuation/continuation.h"
#include "proxy/model_route.h"
#include "proxy/split.h"

#include <inttypes.h>

_Static_assert((int)SPLICE_PARTS_MAX <= (int)HTTP_BODY_PARTS_MAX, "an edited body fits one write");

static void write_priority(const struct leg *leg, struct edits *edits)
{
    const struct request *request = leg->request;
    if (!request->input.inspection.outline.inside || request->provider)
        return;

    const struct engine *engine = leg->lease.target->engine;
    const char *field = request_options(request)->priority_field;
    bool is_wanted =
        (request->routing.needs & NEEDS_PRIORITY) || (request->tenant && engine->heeds_priority);
    int64_t priority = tenancy_engine_priority(request);
    if (is_wanted && request->endpoint->takes_priority)
        buffer_printf(edits_compose(edits, field), "%" PRId64,
                      engine->serves_higher_first ? -priority : priority);
    else if (request->tenant)
        edits_remove(edits, field);

    /* The engines' own member must not carry the client's priority either. */
    if (request->tenant && strcmp(field, "priority") != 0)
        edits_remove(edits, "priority");
}

enum step leg_send(struct leg *leg, struct edits *edits, const char *wire_id)
{
    struct request *request = leg->request;
    const struct inspection *inspection = &request->input.inspection;
    request->routing.is_vetted = false;
    model_route_amend_decision(leg);
    leg->attempts++;
    leg->attempt.sent_rank = leg->lease.target ? target_rank_number(leg->lease.target) : NO_RANK;
    leg->attempt.started_s = clock_now_s();
    observe_attempt(leg);

    write_priority(leg, edits);
    pin_edit_body(request, edits);
    tenancy_edit_body(leg, edits);
    move_prepare_attempt(leg, edits);
    if (edits_splice(edits, &inspection->outline, &leg->body)) {
        struct http_call_plan plan = leg_plan_call(leg, wire_id);
        plan.body = splice_parts(&leg->body, &plan.body_parts);
        plan.owner_judges_progress = true;
        leg->attempt.call = http_call_start(&request->proxy->pool, &plan, &leg_events, leg);
    }
    return leg->attempt.call ? STEP_WAIT : request_out_of_memory(request);
}

enum step step_send(struct request *request)
{
    if (request->client.methods->sent)
        request->client.methods->sent(request->client.self);
    if (request->routing.split)
        return split_send(request);
    return leg_send(&request->leg, &(struct edits){0}, NULL);
}

void leg_end_attempt(struct leg *leg, enum verdict verdict)
{
    struct attempt *attempt = &leg->attempt;
    if (attempt->started_s == 0 && !leg->lease.target)
        return;

    double now_s = clock_now_s();
    if (attempt->started_s > 0)
        observe_attempt_end(leg, verdict, now_s);
    http_call_cancel(attempt->call);
    held_reply_destroy(attempt->held);
    event_framer_free(&attempt->framer);
    *attempt = (struct attempt){0};
    lease_return(&leg->lease, verdict, now_s);
    scheduler_note_room(&leg->request->proxy->router->scheduler);
}
