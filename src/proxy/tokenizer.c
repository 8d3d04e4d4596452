#include "proxy/tokenizer.h"

#include "api/tokenize.h"
#include "metrics/metrics.h"

#include <stdlib.h>

enum {
    JOBS_MAX = 64
};
#define BODY_BYTES_MAX (2 * MIB)
#define REPLY_BYTES_MAX (4 * MIB)
static const double job_timeout_s = 10;

struct tokenize_job {
    struct list link;
    struct tokenizer *tokenizer;
    struct token_order order;
    struct buffer body; /* Kept while a render route is tried, in case there is none. */
    struct http_fetch *fetch;
    bool render_was_refused;
};

static void end_job(struct tokenize_job *job)
{
    list_remove(&job->link);
    job->tokenizer->job_count--;
    http_fetch_cancel(job->fetch);
    engine_release(job->order.engine);
    buffer_free(&job->body);
    free(job);
}

static void on_reply(void *owner, const struct http_fetched *result);

static bool post(struct tokenize_job *job, const char *path, struct slice body)
{
    const struct options *options = job->tokenizer->options;
    struct http_fetch_plan plan = {
        .url = &job->order.engine->url,
        .path = path,
        .bearer = options->api_key,
        .body = body,
        .reply_bytes_max = REPLY_BYTES_MAX,
        .timeout_s = MAX(job_timeout_s, options->feed_token_wait_s),
    };
    job->fetch = http_fetch_start(job->tokenizer->pool, &plan, on_reply, job);
    return job->fetch != NULL;
}

static bool post_tokenize(struct tokenize_job *job, struct slice request)
{
    struct buffer body = {0};
    bool posted = tokenize_write_request(job->order.endpoint, request, &body) &&
                  post(job, "/tokenize", buffer_slice(&body));
    buffer_free(&body);
    buffer_free(&job->body);
    return posted;
}

/* Render routes sit behind the engine's key, and /tokenize does not. */
static bool means_no_route(const struct http_fetched *result)
{
    int status = result->status;
    if (status == 404)
        return !tokenize_blames_request(result->body);
    return status == 401 || status == 403 || status == 405 || status == 501;
}

static void on_reply(void *owner, const struct http_fetched *result)
{
    struct tokenize_job *job = owner;
    struct token_order order = job->order;
    job->fetch = NULL;

    if (job->body.length > 0 && means_no_route(result)) {
        order.engine->cannot_render |= order.endpoint->render_bit;
        job->render_was_refused = true;
        if (post_tokenize(job, buffer_slice(&job->body)))
            return;
    } else if (job->render_was_refused && result->status == 404) {
        /* An unknown model gets 404 from every route, which says nothing about rendering. */
        order.engine->cannot_render &= ~order.endpoint->render_bit;
    }

    struct buffer ids = {0};
    struct token_list *tokens = NULL;
    if (result->status == 200 && tokenize_read_reply(result->body, &ids))
        tokens = token_memory_add(job->tokenizer->memory, order.name, buffer_slice(&ids));
    buffer_free(&ids);
    metrics_count(METRIC_TOKENIZER_CALLS, LABELS(tokens ? "success" : "failure"));
    end_job(job);

    if (order.done)
        order.done(order.owner, tokens);
    else
        token_list_release(tokens);
}

static bool begin(struct tokenize_job *job)
{
    const struct token_order *order = &job->order;
    if (!(order->endpoint->render_bit & ~order->engine->cannot_render))
        return post_tokenize(job, order->body);

    char path[64];
    snprintf(path, sizeof path, "%s/render", order->endpoint->route);
    buffer_append(&job->body, order->body);
    return post(job, path, order->body);
}

struct tokenize_job *tokenizer_ask(struct tokenizer *tokenizer, const struct token_order *order)
{
    if (tokenizer->job_count == JOBS_MAX || order->body.length > BODY_BYTES_MAX)
        return NULL;
    struct tokenize_job *job = malloc(sizeof *job);
    if (!job)
        return NULL;

    *job = (struct tokenize_job){.tokenizer = tokenizer, .order = *order};
    engine_retain(order->engine);
    list_append(&tokenizer->jobs, &job->link);
    tokenizer->job_count++;
    if (begin(job))
        return job;
    end_job(job);
    return NULL;
}

void tokenize_job_abandon(struct tokenize_job *job)
{
    if (job)
        job->order.done = NULL;
}

void tokenizer_stop(struct tokenizer *tokenizer)
{
    LIST_EACH (link, &tokenizer->jobs)
        end_job(CONTAINER_OF(link, struct tokenize_job, link));
}
