#include "http/fetch.h"

#include <stdlib.h>

struct http_fetch {
    struct http_call *call;
    http_fetch_done *done;
    void *owner;
    size_t reply_bytes_max;
    bool discards_reply;
    struct buffer reply;
    int status;
    bool is_json;
    double retry_after_s;
};

void http_fetch_cancel(struct http_fetch *fetch)
{
    if (!fetch)
        return;
    http_call_cancel(fetch->call);
    buffer_free(&fetch->reply);
    free(fetch);
}

static void finish(struct http_fetch *fetch, struct http_fetched result)
{
    fetch->done(fetch->owner, &result);
    http_fetch_cancel(fetch);
}

static void on_received(void *owner, const struct http_head *head, struct slice body, bool last)
{
    struct http_fetch *fetch = owner;
    if (head) {
        fetch->status = head->status;
        fetch->is_json =
            http_is_media_type(http_head_find(head, "content-type"), "application/json");
        fetch->retry_after_s = http_retry_after_s(http_head_find(head, "retry-after"));
        if (head->length > 0)
            buffer_reserve(&fetch->reply, MIN((size_t)head->length, fetch->reply_bytes_max));
    }
    if (last)
        fetch->call = NULL;

    if (fetch->discards_reply)
        body = slice_first(body, fetch->reply_bytes_max - fetch->reply.length);
    buffer_append(&fetch->reply, body);
    if (fetch->reply.failed)
        finish(fetch, (struct http_fetched){.failure = CALL_FAILURE_LOCAL, "out of memory"});
    else if (fetch->reply.length > fetch->reply_bytes_max)
        finish(fetch, (struct http_fetched){.failure = CALL_FAILURE_MALFORMED, "it is too long"});
    else if (last)
        finish(fetch, (struct http_fetched){fetch->status, fetch->is_json,
                                            .body = buffer_slice(&fetch->reply),
                                            .retry_after_s = fetch->retry_after_s});
}

static void on_failed(void *owner, enum call_failure failure, const char *cause)
{
    struct http_fetch *fetch = owner;
    fetch->call = NULL;
    finish(fetch, (struct http_fetched){.failure = failure, .cause = cause});
}

static struct buffer write_request(const struct http_fetch_plan *plan)
{
    struct buffer request = {0};
    const char *usual_method = plan->body.data ? "POST" : "GET";
    http_begin_request(&request, slice_of(plan->method ? plan->method : usual_method), plan->url,
                       slice_of(plan->path));
    buffer_append_text(&request, "user-agent: kvroute\r\n");
    if (plan->bearer)
        http_write_bearer(&request, plan->bearer);
    buffer_append(&request, plan->headers);
    if (plan->body.data) {
        http_write_header(&request, "content-type",
                          slice_of(plan->content_type ? plan->content_type : "application/json"));
        http_write_number_header(&request, "content-length", plan->body.length);
    }
    buffer_append_text(&request, "\r\n");
    buffer_append(&request, plan->body);
    return request;
}

struct http_fetch *http_fetch_start(struct http_pool *pool, const struct http_fetch_plan *plan,
                                    http_fetch_done *done, void *owner)
{
    static const struct http_call_events events = {on_received, on_failed};

    struct http_fetch *fetch = malloc(sizeof *fetch);
    if (!fetch)
        return NULL;
    *fetch = (struct http_fetch){
        .done = done,
        .owner = owner,
        .reply_bytes_max = plan->reply_bytes_max,
        .discards_reply = plan->discards_reply,
    };

    struct http_call_plan call = {
        .url = plan->url,
        .head = write_request(plan),
        .timeouts = {.connect_s = plan->timeout_s, .total_s = plan->timeout_s},
    };
    fetch->call = http_call_start(pool, &call, &events, fetch);
    if (!fetch->call) {
        free(fetch);
        return NULL;
    }
    return fetch;
}

struct problem http_fetched_fault(const struct http_fetched *result, const char *body_fault)
{
    struct problem fault;
    if (result->cause || result->status == 200)
        problem_set(&fault, "%s", result->cause ? result->cause : body_fault);
    else
        problem_set(&fault, "it gave status %d", result->status);
    return fault;
}
