#include "proxy/tokenizer.h"

#include "api/tokenize.h"
#include "metrics/metrics.h"

#include <stdlib.h>

enum {
    ERRANDS_MAX = 64
};
#define BODY_BYTES_MAX (2 * MIB)
#define REPLY_BYTES_MAX (4 * MIB)
static const double errand_timeout_s = 10;

struct token_errand {
    struct list link;
    struct tokenizer *tokenizer;
    struct token_order order;
    struct buffer body; /* Kept while a render route is tried, in case there is none. */
    struct http_fetch *fetch;
    bool render_was_refused;
};

static void end_errand(struct token_errand *errand)
{
    list_remove(&errand->link);
    errand->tokenizer->errand_count--;
    http_fetch_cancel(errand->fetch);
    engine_release(errand->order.engine);
    buffer_free(&errand->body);
    free(errand);
}

static void on_reply(void *owner, const struct http_fetched *result);

static bool post(struct token_errand *errand, const char *path, struct slice body)
{
    const struct options *options = errand->tokenizer->options;
    struct http_fetch_plan plan = {
        .url = &errand->order.engine->url,
        .path = path,
        .bearer = options->api_key,
        .body = body,
        .reply_bytes_max = REPLY_BYTES_MAX,
        .timeout_s = MAX(errand_timeout_s, options->feed_token_wait_s),
    };
    errand->fetch = http_fetch_start(errand->tokenizer->pool, &plan, on_reply, errand);
    return errand->fetch != NULL;
}

static bool post_tokenize(struct token_errand *errand, struct slice request)
{
    struct buffer body = {0};
    bool posted = tokenize_write_request(errand->order.endpoint, request, &body) &&
                  post(errand, "/tokenize", buffer_slice(&body));
    buffer_free(&body);
    buffer_free(&errand->body);
    return posted;
}

/* Render routes sit behind the engine's key, and /tokenize does not. */
static bool means_no_route(int status)
{
    return status == 401 || status == 403 || status == 404 || status == 405 || status == 501;
}

static void on_reply(void *owner, const struct http_fetched *result)
{
    struct token_errand *errand = owner;
    struct token_order order = errand->order;
    errand->fetch = NULL;

    if (errand->body.length > 0 && means_no_route(result->status)) {
        order.engine->cannot_render |= order.endpoint->render_bit;
        errand->render_was_refused = true;
        if (post_tokenize(errand, buffer_slice(&errand->body)))
            return;
    } else if (errand->render_was_refused && result->status == 404) {
        /* An unknown model gets 404 from every route, which says nothing about rendering. */
        order.engine->cannot_render &= ~order.endpoint->render_bit;
    }

    struct buffer ids = {0};
    struct token_list *tokens = NULL;
    if (result->status == 200 && tokenize_read_reply(result->body, &ids))
        tokens = token_memory_add(errand->tokenizer->memory, order.name, buffer_slice(&ids));
    buffer_free(&ids);
    metrics_count(METRIC_TOKENIZER_CALLS, LABELS(tokens ? "success" : "failure"));
    end_errand(errand);

    if (order.done)
        order.done(order.owner, tokens);
    else
        token_list_release(tokens);
}

static bool begin(struct token_errand *errand)
{
    const struct token_order *order = &errand->order;
    if (!(order->endpoint->render_bit & ~order->engine->cannot_render))
        return post_tokenize(errand, order->body);

    char path[64];
    snprintf(path, sizeof path, "%s/render", order->endpoint->route);
    buffer_append(&errand->body, order->body);
    return post(errand, path, order->body);
}

struct token_errand *tokenizer_ask(struct tokenizer *tokenizer, const struct token_order *order)
{
    if (tokenizer->errand_count == ERRANDS_MAX || order->body.length > BODY_BYTES_MAX)
        return NULL;
    struct token_errand *errand = malloc(sizeof *errand);
    if (!errand)
        return NULL;

    *errand = (struct token_errand){.tokenizer = tokenizer, .order = *order};
    engine_retain(order->engine);
    list_append(&tokenizer->errands, &errand->link);
    tokenizer->errand_count++;
    if (begin(errand))
        return errand;
    end_errand(errand);
    return NULL;
}

void token_errand_abandon(struct token_errand *errand)
{
    if (errand)
        errand->order.done = NULL;
}

void tokenizer_stop(struct tokenizer *tokenizer)
{
    LIST_EACH (link, &tokenizer->errands)
        end_errand(CONTAINER_OF(link, struct token_errand, link));
}
