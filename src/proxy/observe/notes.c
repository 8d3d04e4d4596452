/* How a request's record is written. Without memory for it, the request goes on unrecorded. */
#include "proxy/observe/observers.h"

#include "base/clock.h"
#include "proxy/model_route.h"

#include <stdlib.h>

enum {
    ATTEMPTS_KEPT_MAX = 12
};

static void lock(const struct request *request)
{
    pthread_mutex_lock(&request->proxy->shard.lock);
}

static void unlock(const struct request *request)
{
    pthread_mutex_unlock(&request->proxy->shard.lock);
}

void note_request(struct request *request)
{
    const struct router *router = request->proxy->router;
    const struct options *options = router->options;
    bool is_wanted =
        options->recent_decisions > 0 || options->decision_headers || router->access_log;
    if (request->observed.record || !is_wanted)
        return;

    struct record *record =
        record_create(slice_of(request->id.text),
                      slice_first(request->input.inspection.model, QUOTED_MODEL_BYTES_MAX),
                      slice_of(request->tenant ? request->tenant->name : NULL));
    if (!record)
        return;
    record->arrived_s = request->arrived_s;
    record->route = request->endpoint->route;
    record->provider = request->provider ? request->provider->name : NULL;
    record->streamed = request->input.inspection.streamed;

    request->observed.record = record;
    lock(request);
    journal_shard_begin(&request->proxy->shard, record);
    unlock(request);
}

void note_routed_model(struct request *request)
{
    struct record *record = request->observed.record;
    const struct model_route *route = model_route_of(request);
    struct slice model = slice_first(request->input.inspection.model, QUOTED_MODEL_BYTES_MAX);
    char *names;
    if (asprintf(&names, "%s%c%.*s", route ? route->name : "", '\0', SLICE_PRINT(model)) < 0)
        return;

    lock(request);
    SWAP(record->model_route, names);
    record->model = slice_of(record->model_route + strlen(record->model_route) + 1);
    record->model_choice = request->route.choice;
    record->provider = request->provider ? request->provider->name : NULL;
    record->reuse = request->reuse;
    unlock(request);
    free(names);
}

/* The one that the leg's next takes the place of: one that was never sent, or one too many. */
static struct attempt_record *find_superseded(const struct record *record, enum role role)
{
    const struct list *head = &record->attempts;
    for (struct list *link = head->previous; link != head; link = link->previous) {
        struct attempt_record *attempt = CONTAINER_OF(link, struct attempt_record, link);
        if (attempt->role == role)
            return !attempt->was_sent || record->attempt_count >= ATTEMPTS_KEPT_MAX ? attempt
                                                                                    : NULL;
    }
    return NULL;
}

void note_wait(struct request *request, enum awaited awaited)
{
    struct record *record = request->observed.record;
    double age_s = clock_now_s() - request->arrived_s;
    lock(request);
    record->waits = record_waits(record, age_s);
    record->awaited = awaited;
    if (record->held_for == HOLD_NONE)
        record->held_for = awaited_hold_reason(awaited);
    record->waiting_since_s = age_s;
    unlock(request);
}

void note_placement(struct leg *leg, const struct explanation *explanation)
{
    struct record *record = leg->request->observed.record;
    leg->noted = attempt_record_create(explanation, leg->role);
    if (!leg->noted)
        return;

    struct attempt_record *superseded = find_superseded(record, leg->role);
    lock(leg->request);
    if (superseded)
        list_remove(&superseded->link);
    list_append(&record->attempts, &leg->noted->link);
    unlock(leg->request);
    free(superseded);
}

/* An attempt at a provider follows no placement, so it is only counted. */
void note_attempt(struct leg *leg)
{
    struct request *request = leg->request;
    lock(request);
    request->observed.record->attempt_count++;
    request->observed.record->reuse = request->reuse;
    if (request->provider)
        request->observed.record->provider_decision = leg->lease.decision;
    if (leg->noted) {
        leg->noted->was_sent = true;
        leg->noted->sent_s = leg->attempt.started_s - request->arrived_s;
        leg->noted->explanation.decision = leg->lease.decision;
    }
    unlock(request);
}

void note_failure(struct leg *leg, const char *cause)
{
    if (!leg->noted)
        return;
    lock(leg->request);
    leg->noted->failure = cause;
    unlock(leg->request);
}

void note_attempt_end(struct leg *leg, double now_s)
{
    if (!leg->noted)
        return;
    lock(leg->request);
    leg->noted->ended_s = now_s - leg->request->arrived_s;
    leg->noted->status = leg->attempt.status;
    unlock(leg->request);
}

void note_first_token(struct request *request, double now_s)
{
    struct record *record = request->observed.record;
    lock(request);
    record->status = request->reply.status;
    record->first_token_s = now_s - request->arrived_s;
    unlock(request);
}

void note_move(struct request *request, const char *cause, uint32_t tokens)
{
    struct attempt_record *noted = request->leg.noted;
    lock(request);
    request->observed.record->moves = request->observed.moves;
    if (noted) {
        noted->move_cause = cause;
        noted->handed_tokens = tokens;
    }
    unlock(request);
}

void note_no_move(struct request *request, const char *reason)
{
    lock(request);
    request->observed.record->unmoved_reason = reason;
    unlock(request);
}

void note_end(struct request *request, struct ending ending, int status)
{
    struct router *router = request->proxy->router;
    struct record *record = request->observed.record;
    double now_s = clock_now_s();

    lock(request);
    record->status = status;
    record->outcome = ending_name(ending);
    record->ended_s = now_s - request->arrived_s;
    record->charge = request->bill.charge;
    record->usage = request->reply.usage.usage;
    if (router->access_log)
        access_log_end(router->access_log, &request->observed.access_line, record);
    journal_shard_end(&request->proxy->shard, record, (uint64_t)router->options->recent_decisions);
    unlock(request);
}
