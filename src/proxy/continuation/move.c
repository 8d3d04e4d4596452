/* The beginning and the end of a move. */
#include "proxy/continuation/continuation.h"

#include "proxy/split.h"
#include "proxy/steps.h"

#include <stdlib.h>

enum {
    MOVES_MAX = 16,
    DIVERGENCES_MAX = 3,
};

/* The ids of a longer prompt might not fit in one event that the router holds whole. */
#define CHECKED_BODY_BYTES_MAX (EVENT_HELD_BYTES_MAX / 4)

static const char *cause_name(enum move_cause cause)
{
    return cause == MOVE_BROKEN ? "broken" : "drained";
}

void join_destroy(struct join *join)
{
    if (join)
        join_free(join);
    free(join);
}

void move_free(struct request *request)
{
    struct move *move = request_move(request);
    if (!move)
        return;
    vacate_end_paused(request);
    http_fetch_cancel(move->fetch);
    if (move->counter)
        engine_release(move->counter);
    join_destroy(move->join);
    free(move);
    request->continuation->move = NULL;
}

/* A request that names no listed model may go to any engine, so its reply has to name the model. */
static struct model *find_model(const struct request *request, const struct fleet_view *view)
{
    const struct pool *pool = fleet_view_find(view, slice_of(request->model->name));
    if (pool && pool->model == request->model)
        return pool->model;

    const struct transcript *transcript = &request->continuation->transcript;
    struct chunk chunk;
    struct buffer storage = {0};
    chunk_read(&chunk, transcript->api, buffer_slice(&transcript->opening));
    pool = fleet_view_find(view, json_string(json_get(chunk.reply, "model"), &storage));
    buffer_free(&storage);
    return pool ? pool->model : NULL;
}

const struct pool *move_pool(const struct request *request, const struct fleet_view *view)
{
    const struct model *model = request->continuation->model;
    return model ? fleet_view_find(view, slice_of(model->name)) : NULL;
}

/* Engines that failed the request before this one may have recovered since. */
static bool has_other_engine(struct request *request)
{
    struct continuation *continuation = request->continuation;
    struct fleet_view *view =
        continuation->model ? NULL : fleet_view(request->proxy->router->fleet);
    struct model *model = view ? find_model(request, view) : NULL;
    if (model)
        continuation->model = model_retain(model);
    fleet_view_release(view);

    buffer_clear(&request->leg.failed);
    leg_remember_engine(&request->leg);
    return leg_has_candidate(&request->leg);
}

static bool has_room_elsewhere(const struct request *request)
{
    struct fleet_view *view = fleet_view(request->proxy->router->fleet);
    const struct pool *pool = view ? move_pool(request, view) : NULL;
    struct placement_request wanted = leg_wants(&request->leg, pool);
    bool found = pool && placement_has_room(request->proxy->router->placement, &wanted);
    fleet_view_release(view);
    return found;
}

static enum obstacle plan_move(struct request *request, struct move *move)
{
    struct continuation *continuation = request->continuation;
    const struct transcript *transcript = &continuation->transcript;

    /* Asking this first spares a stream that has nowhere to go the parsing of its body. */
    move->join->plan.makes = plan_makes(transcript->api);
    if (!has_other_engine(request) || (move->cause == MOVE_DRAINED && !has_room_elsewhere(request)))
        return OBSTACLE_NO_ENGINE;

    enum obstacle obstacle =
        plan_make(&move->join->plan, transcript, buffer_slice(&continuation->http.body),
                  request->leg.lease.target->engine->make);
    if (obstacle)
        return obstacle;
    if (!join_init(move->join, transcript))
        return OBSTACLE_BUDGET;
    return leg_has_candidate(&request->leg) ? OBSTACLE_NONE : OBSTACLE_NO_ENGINE;
}

enum obstacle move_begin(struct request *request, enum move_cause cause)
{
    struct continuation *continuation = request->continuation;
    const struct options *options = request_options(request);
    if (!continuation)
        return request->reply.obstacle;
    if (options->disable_continuation || options->disable_retries)
        return OBSTACLE_DISABLED;
    if (continuation->moves == MOVES_MAX ||
        (cause == MOVE_BROKEN && continuation->breaks >= options->retries_max))
        return OBSTACLE_LIMIT;

    struct move *move = continuation->move = malloc(sizeof *move);
    if (!move)
        return OBSTACLE_BUDGET;
    *move = (struct move){cause, OBSTACLE_FAILED, calloc(1, sizeof *move->join),
                          .is_request_due = true};
    enum obstacle obstacle = move->join ? plan_move(request, move) : OBSTACLE_BUDGET;
    if (obstacle) {
        move_free(request);
        return obstacle;
    }

    continuation->moves++;
    continuation->breaks += cause == MOVE_BROKEN;
    request->reply.has_early_head = true;
    heartbeat_start(request);
    return OBSTACLE_NONE;
}

void move_forgo(struct request *request, enum move_cause cause, enum obstacle obstacle)
{
    observe_no_move(request, cause_name(cause), obstacle_name(obstacle));
}

bool move_after_break(struct request *request)
{
    const struct reply *reply = &request->reply;
    if (!reply->events || reply->status >= 300 || reply->said_done || reply->error_status != 0)
        return false;

    enum obstacle obstacle = move_begin(request, MOVE_BROKEN);
    if (obstacle)
        move_forgo(request, MOVE_BROKEN, obstacle);
    return request_move(request) != NULL;
}

bool move_from_silence(struct request *request)
{
    return request->continuation && request->leg.lease.target->engine->is_silent &&
           move_begin(request, MOVE_BROKEN) == OBSTACLE_NONE;
}

void move_prepare_attempt(const struct leg *leg, struct edits *edits)
{
    const struct request *request = leg->request;
    struct move *move = request_move(request);
    if (!move || leg != &request->leg)
        return;

    join_begin_attempt(move->join);
    const struct plan *plan = &move->join->plan;
    if (plan->api == STREAM_CHAT && plan->ids.length > 0 &&
        leg->lease.target->engine->make == MAKE_VLLM && request->input.inspection.outline.inside &&
        request->input.http.body.length <= CHECKED_BODY_BYTES_MAX)
        edits_set(edits, "return_token_ids", SLICE("true"));
}

/* Neither the engine nor the request is at fault. The next attempt gets the text with no overlap.
 */
enum step move_retry_misfit(struct leg *leg)
{
    struct request *request = leg->request;
    struct move *move = request_move(request);
    bool may_fit_later = leg->attempt.has_diverged && move->divergences++ < DIVERGENCES_MAX;
    leg_end_attempt(leg, VERDICT_NONE);
    if (!may_fit_later) {
        move->obstacle = OBSTACLE_MISMATCH;
        return request_fail(request, OUTCOME_ENGINE_FAILURE,
                            "the engine did not finish its reply, and what another engine wrote "
                            "does not continue it");
    }

    split_free(request);
    move->join->plan.overlap_bytes = 0;
    move->is_request_due = true;
    return STEP_GO_ON;
}

void move_complete(struct request *request)
{
    struct move *move = request_move(request);
    struct reply *reply = &request->reply;
    observe_move(request, cause_name(move->cause), plan_handed_tokens(&move->join->plan));
    SWAP(reply->join, move->join);
    move_free(request);
    buffer_free(&reply->withheld_error);
    reply->is_staying = false;

    /* The rewriting needs the text so far only for a response, whose last events repeat it. */
    struct plan *plan = &reply->join->plan;
    buffer_free(&plan->texts[CHANNEL_REASONING]);
    if (plan->api != STREAM_RESPONSES)
        buffer_free(&plan->texts[CHANNEL_CONTENT]);
    buffer_free(&plan->ids);
}

void move_rewrite(struct request *request, struct slice events)
{
    struct reply *reply = &request->reply;
    struct buffer rewritten = {0};
    reply->is_unjoinable =
        request->leg.attempt.framer.mid_event || !join_rewrite(reply->join, events, &rewritten);
    if (reply->is_unjoinable)
        buffer_clear(&rewritten);
    readers_replace_piece(request, rewritten);
}
