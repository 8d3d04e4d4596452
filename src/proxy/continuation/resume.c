/*
 * The resume step, which makes the request for the rest of a reply. An event may hold any number of
 * tokens, so an engine is first asked to count those of the text so far.
 */
#include "proxy/continuation/continuation.h"

#include "api/tokenize.h"
#include "proxy/steps.h"

/* The texts of the channels come first. */
enum {
    QUESTION_TAG = CHANNEL_COUNT,
    QUESTION_COUNT,
};

/* The engine that is asked may have died along with the first, or be busy with its streams. */
static const double count_timeout_s = 3;
static const unsigned unanswered_max = 2;

static struct slice text_of_question(const struct plan *plan, unsigned question)
{
    if (question != QUESTION_TAG)
        return plan_handed_text(plan, question);
    return plan_uses_tag(plan) ? SLICE(REASONING_TAG) : NO_SLICE;
}

/* Takes another engine than the last, if there is one. */
static void change_counter(struct request *request)
{
    struct move *move = request_move(request);
    struct fleet_view *view = fleet_view(request->proxy->router->fleet);
    const struct pool *pool = view ? move_pool(request, view) : NULL;
    struct engine *counter = NULL;
    uint64_t start = (uint32_t)random_next(&request->proxy->random);
    for (size_t i = 0; pool && i < pool->count && !counter; i++) {
        struct pool one = pool_narrow(pool, pool->targets[(start + i) % pool->count]->engine);
        struct placement_request wanted = leg_wants(&request->leg, &one);
        struct engine *engine = one.targets[0]->engine;
        if (placement_has_candidate(&wanted) && !engine->is_down && engine != move->counter)
            counter = engine_retain(engine);
    }
    fleet_view_release(view);

    if (counter && move->counter)
        engine_release(move->counter);
    if (counter)
        move->counter = counter;
}

static enum step forgo(struct request *request, enum obstacle obstacle)
{
    request_move(request)->obstacle = obstacle;
    return request_fail(request, OUTCOME_ENGINE_FAILURE,
                        "the engine did not finish its reply, which no other engine can continue");
}

/* Takes `ids` over, which is empty if no engine has answered. */
static enum step take_answer(struct request *request, struct buffer *ids)
{
    struct move *move = request_move(request);
    struct plan *plan = &move->join->plan;
    unsigned question = move->question++;
    uint32_t count = (uint32_t)(ids->length / sizeof(uint32_t));
    if (question == plan->channel)
        SWAP(plan->ids, *ids);
    buffer_free(ids);

    /* A model whose reasoning has other tags would never close this one. */
    if (question == QUESTION_TAG)
        return count == 1 ? STEP_GO_ON : forgo(request, OBSTACLE_REASONING);
    if (count == 0 && plan->has_token_prompt)
        return forgo(request, OBSTACLE_FAILED);
    if (count == 0)
        count = transcript_count_deltas(&request->continuation->transcript, question,
                                        question == plan->channel ? plan->overlap_bytes : 0);
    plan->tokens[question] = count;
    return STEP_GO_ON;
}

static void on_answer(void *owner, const struct http_fetched *answer)
{
    struct request *request = owner;
    struct move *move = request_move(request);
    move->fetch = NULL;
    if (answer->status == 0 && move->unanswered++ < unanswered_max) {
        change_counter(request);
        request_repeat_step(request);
        return;
    }

    struct buffer ids = {0};
    if (answer->status != 200 || !tokenize_read_reply(answer->body, &ids))
        buffer_free(&ids);

    enum step step = take_answer(request, &ids);
    request_advance(request, step == STEP_GO_ON ? step_resume(request) : step);
}

static struct http_fetch *ask(struct request *request, struct slice text)
{
    const struct continuation *continuation = request->continuation;
    const struct http_request *http = &continuation->http;

    /* llama.cpp reads `content`, and the others read `prompt`. */
    struct buffer body = {0};
    struct engine *counter = continuation->move->counter;
    buffer_append_text(&body, "{\"add_special_tokens\":false");
    json_add_text(&body, "model", slice_of(continuation->model->name));
    json_add_text(&body, counter->make == MAKE_LLAMA_CPP ? "content" : "prompt", text);
    buffer_append_byte(&body, '}');

    struct buffer headers = {0};
    struct slice credentials = http_head_find(&http->head, "authorization");
    if (credentials.data && !http->credential_is_ours)
        http_write_header(&headers, "authorization", credentials);

    struct http_fetch_plan plan = {
        .url = &counter->url,
        .path = "/tokenize",
        .bearer = headers.length > 0 ? NULL : request_options(request)->api_key,
        .body = buffer_slice(&body),
        .headers = buffer_slice(&headers),
        .reply_bytes_max = 8 * text.length + 4 * KIB,
        .timeout_s = count_timeout_s,
    };
    struct http_fetch *fetch =
        body.failed || headers.failed
            ? NULL
            : http_fetch_start(&request->proxy->pool, &plan, on_answer, request);
    buffer_free(&body);
    buffer_free(&headers);
    return fetch;
}

/* The new input borrows the head of the kept request, which outlasts the move. */
static enum step replace_input(struct request *request)
{
    const struct continuation *continuation = request->continuation;
    struct budget *budget = &request->proxy->router->body_budget;
    struct buffer body = {0};
    plan_write_request(&continuation->move->join->plan, buffer_slice(&continuation->http.body),
                       &body);
    if (body.failed || !budget_take(budget, body.capacity)) {
        buffer_free(&body);
        return request_fail(request, OUTCOME_EXHAUSTED,
                            "the router has no room to continue the reply (--max-buffered-bytes)");
    }

    struct setback setback = {0};
    SWAP(setback, request->routing.setback);
    request_release_input(request);
    request->routing.setback = setback;
    heartbeat_start(request);

    struct http_request *http = &request->input.http;
    *http = continuation->http;
    http->head.text = (struct buffer){0};
    http->path_copy = NULL;
    http->body = body;
    http->budget = budget;
    return STEP_GO_ON;
}

enum step step_resume(struct request *request)
{
    struct move *move = request_move(request);
    struct plan *plan = &move->join->plan;
    if (!move->counter)
        change_counter(request);

    while (move->question < QUESTION_COUNT) {
        struct slice text = text_of_question(plan, move->question);
        if (text.length == 0) {
            move->question++;
            continue;
        }
        move->fetch = move->counter ? ask(request, text) : NULL;
        if (move->fetch)
            return STEP_WAIT;
        if (take_answer(request, &(struct buffer){0}) == STEP_FAIL)
            return STEP_FAIL;
    }

    move->question = 0;
    move->is_request_due = false;
    return replace_input(request);
}
