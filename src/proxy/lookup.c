/*
 * The step between key and place, where feeds are in use: get the prompt's tokens, and ask who
 * holds them. One deadline covers it all, and whatever fails, the request goes on with history.
 */
#include "proxy/steps.h"

#include "metrics/metrics.h"
#include "proxy/coordinator.h"

#include <stdlib.h>

/* Prompts that would keep the loop hashing for about a millisecond go to a helper thread. */
enum {
    SLOW_DIGEST_TOKENS_MAX = 16384,
    FAST_DIGEST_TOKENS_MAX = 262144
};

#define COORDINATOR_REPLY_BYTES_MAX (16 * MIB)

struct lookup {
    struct alarm *deadline;
    bool is_late;
    bool is_recall; /* Nobody is asked, and nothing is counted. */
    struct tokenize_job *job;
    struct http_fetch *coordinator;
    uv_work_t work;

    struct token_list *remembered;
    struct token_prompt prompt;
    bool prompt_is_whole; /* Otherwise it is an earlier turn's. */
    struct buffer matches;
};

void lookup_free(struct lookup *lookup)
{
    if (!lookup)
        return;
    alarm_destroy(lookup->deadline);
    tokenize_job_abandon(lookup->job);
    http_fetch_cancel(lookup->coordinator);
    token_list_release(lookup->remembered);
    buffer_free(&lookup->matches);
    free(lookup);
}

static enum step conclude(struct request *request, bool answered)
{
    struct lookup *lookup = request->routing.lookup;
    alarm_clear(lookup->deadline);
    http_fetch_cancel(lookup->coordinator);
    lookup->coordinator = NULL;

    /* An earlier turn's tokens that match nothing do not show that this turn's would not. */
    size_t count = lookup->matches.length / sizeof(struct exact_match);
    request->routing.exact = (struct exact_knowledge){
        .known = count > 0 || (answered && lookup->prompt_is_whole),
        .asked = answered,
        .matches = (const void *)lookup->matches.data,
        .count = count,
        .prompt_tokens = lookup->prompt_is_whole ? (uint32_t)lookup->prompt.count : 0,
    };
    return STEP_GO_ON;
}

static void on_coordinator(void *owner, const struct http_fetched *result)
{
    struct request *request = owner;
    struct router *router = request->proxy->router;
    request->routing.lookup->coordinator = NULL;

    struct fleet_view *view = fleet_view(router->fleet);
    bool answered = view && result->status == 200 &&
                    coordinator_read_lookup(result->body, router->options, view,
                                            &request->routing.lookup->matches);
    fleet_view_release(view);
    metrics_count(METRIC_COORDINATOR_LOOKUPS, LABELS(answered ? "success" : "failure"));
    request_advance(request, conclude(request, answered));
}

static enum step ask_coordinator(struct request *request)
{
    struct router *router = request->proxy->router;
    struct lookup *lookup = request->routing.lookup;
    if (!router->options->lmcache_coordinator || lookup->is_late || lookup->is_recall)
        return conclude(request, !holdings_are_empty(router->placement->holdings));

    struct buffer body = {0};
    struct fleet_view *view = fleet_view(router->fleet);
    coordinator_write_lookup(&body, router->options, view ? request_pool(request, view) : NULL,
                             request->input.inspection.model, &lookup->prompt);
    fleet_view_release(view);
    struct http_fetch_plan plan = {
        .url = &router->coordinator,
        .path = COORDINATOR_LOOKUP_PATH,
        .body = buffer_slice(&body),
        .reply_bytes_max = COORDINATOR_REPLY_BYTES_MAX,
        .timeout_s = router->options->request_timeout_s,
    };
    if (!body.failed)
        lookup->coordinator =
            http_fetch_start(&request->proxy->pool, &plan, on_coordinator, request);
    buffer_free(&body);
    return lookup->coordinator ? STEP_WAIT : conclude(request, false);
}

static void match(uv_work_t *work)
{
    struct request *request = work->data;
    holdings_match(request->proxy->router->placement->holdings, &request->routing.lookup->prompt,
                   &request->routing.lookup->matches);
}

static void after_helper(uv_work_t *work, int status)
{
    (void)status;
    request_return_from_helper(work->data, ask_coordinator);
}

static enum step ask_feeds(struct request *request, const char *token_source)
{
    struct lookup *lookup = request->routing.lookup;
    if (!lookup->is_recall)
        metrics_count(METRIC_TOKEN_SOURCES, LABELS(token_source));
    if (lookup->remembered) {
        lookup->prompt.ids = lookup->remembered->ids;
        lookup->prompt.count = lookup->remembered->count;
    }
    if (lookup->prompt.count == 0)
        return conclude(request, false);

    bool slow = slice_starts_with(slice_of(request->proxy->router->options->lmcache_hash), "sha");
    lookup->work.data = request;
    if (lookup->prompt.count > (slow ? SLOW_DIGEST_TOKENS_MAX : FAST_DIGEST_TOKENS_MAX)) {
        request->is_on_helper = true;
        uv_queue_work(&request->proxy->loop->uv, &lookup->work, match, after_helper);
        return STEP_WAIT;
    }
    match(&lookup->work);
    return ask_coordinator(request);
}

static enum step go_without_tokens(struct request *request)
{
    return ask_feeds(request, request->routing.lookup->remembered ? "earlier_turn" : "none");
}

static void on_tokens(void *owner, struct token_list *tokens)
{
    struct request *request = owner;
    struct lookup *lookup = request->routing.lookup;
    lookup->job = NULL;
    if (!tokens) {
        request_advance(request, go_without_tokens(request));
        return;
    }
    token_list_release(lookup->remembered);
    lookup->remembered = tokens;
    lookup->prompt_is_whole = true;
    request_advance(request, ask_feeds(request, "engine"));
}

static void on_deadline(void *owner)
{
    struct request *request = owner;
    struct lookup *lookup = request->routing.lookup;
    lookup->is_late = true;

    if (lookup->job) {
        tokenize_job_abandon(lookup->job);
        lookup->job = NULL;
        request_advance(request, go_without_tokens(request));
    } else if (lookup->coordinator) {
        metrics_count(METRIC_COORDINATOR_LOOKUPS, LABELS("late"));
        request_advance(request, conclude(request, false));
    }
}

static struct engine *pick_tokenizing_engine(struct proxy *proxy, const struct pool *pool)
{
    uint64_t start = (uint32_t)random_next(&proxy->random);
    for (size_t i = 0; i < pool->count; i++) {
        struct engine *engine = pool->targets[(start + i) % pool->count]->engine;
        if (engine->healthy && !engine->unreachable)
            return engine;
    }
    return NULL;
}

static enum step find_tokens(struct request *request)
{
    struct proxy *proxy = request->proxy;
    struct lookup *lookup = request->routing.lookup;
    const struct routing_key *key = &request->input.inspection.key;
    struct token_order order = {
        .endpoint = request->endpoint,
        .body = buffer_slice(&request->input.http.body),
        .name = token_memory_name(key, key->count),
        .done = on_tokens,
        .owner = request,
    };

    lookup->remembered = token_memory_find(proxy->router->token_memory, key);
    if (lookup->remembered && lookup->remembered->name == order.name) {
        lookup->prompt_is_whole = true;
        return ask_feeds(request, "memory");
    }

    /* An engine would fetch and process media just to tokenize it. */
    bool may_ask = request->text_bytes > 0 && !lookup->is_recall;
    struct fleet_view *view = may_ask ? fleet_view(proxy->router->fleet) : NULL;
    const struct pool *pool = view ? request_pool(request, view) : NULL;
    order.engine = pool ? pick_tokenizing_engine(proxy, pool) : NULL;
    if (order.engine)
        lookup->job = tokenizer_ask(&proxy->tokenizer, &order);
    fleet_view_release(view);
    return lookup->job ? STEP_WAIT : go_without_tokens(request);
}

static enum step look_up(struct request *request, bool is_recall)
{
    const struct options *options = request->proxy->router->options;
    const struct inspection *inspection = &request->input.inspection;

    request->routing.exact.known = !request->routing.may_ask_feeds;
    bool worthwhile = (request->routing.needs & NEEDS_CACHE) && !request->routing.exact.known &&
                      inspection->key.count > 0 && !inspection->is_beyond_tokens;
    struct lookup *lookup = request->routing.lookup = worthwhile ? calloc(1, sizeof *lookup) : NULL;
    if (lookup)
        lookup->deadline = alarm_create(request->proxy->loop, on_deadline, request);
    if (!lookup || !lookup->deadline)
        return STEP_GO_ON;

    lookup->is_recall = is_recall;
    alarm_set(lookup->deadline, request->routing.needs & NEEDS_FEED ? options->feed_token_wait_s
                                                                    : options->token_wait_s);
    lookup->prompt = (struct token_prompt){
        .ids = (const void *)inspection->token_ids.data,
        .count = inspection->token_ids.length / sizeof(uint32_t),
        .adapter = request->model->is_adapter ? inspection->model : NO_SLICE,
        .salt = inspection->salt,
    };
    lookup->prompt_is_whole = lookup->prompt.count > 0;
    return lookup->prompt_is_whole ? ask_feeds(request, "request") : find_tokens(request);
}

enum step step_look_up(struct request *request)
{
    return look_up(request, false);
}

enum step lookup_recall(struct request *request)
{
    return look_up(request, true);
}
