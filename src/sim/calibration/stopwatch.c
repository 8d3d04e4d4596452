#include "sim/calibration/stopwatch.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/random.h"

#include <inttypes.h>

#define PAGE_BYTES_MAX (16 * MIB)
#define EVENT_BYTES_MAX (4 * MIB)

enum {
    /* Ids that are ordinary words in the vocabularies in use, which have 32,000 or more. */
    FIRST_TOKEN_ID = 1000,
    TOKEN_IDS = 9000,
    QUOTED_BYTES_MAX = 200,
};

static const double page_timeout_s = 10;
static const struct http_timeouts reply_timeouts = {10, 120, 120, 300};

bool stopwatch_open(struct stopwatch *stopwatch)
{
    if (!loop_init(&stopwatch->loop))
        return false;
    http_pool_init(&stopwatch->pool, &stopwatch->loop, 0);
    return true;
}

void stopwatch_close(struct stopwatch *stopwatch)
{
    loop_finish(&stopwatch->loop);
    loop_run(&stopwatch->loop);
    buffer_free(&stopwatch->model);
    buffer_free(&stopwatch->header);
}

/* The first failure is the cause of any others. */
static void fail(struct stopwatch *stopwatch, const char *what, struct slice detail)
{
    if (!stopwatch->has_failed)
        problem_set(&stopwatch->problem, "%s %s: %.*s", stopwatch->url->text, what,
                    SLICE_PRINT(slice_first(slice_trim(detail), QUOTED_BYTES_MAX)));
    stopwatch->has_failed = true;
}

struct page_request {
    struct stopwatch *stopwatch;
    struct buffer *page;
    int status;
};

static void on_page(void *owner, const struct http_fetched *result)
{
    struct page_request *request = owner;
    request->status = result->status;
    buffer_append(request->page, result->body);
    if (result->status == 0)
        fail(request->stopwatch, "cannot be reached", slice_of(result->cause));
}

int stopwatch_get(struct stopwatch *stopwatch, const char *path, struct buffer *page)
{
    struct page_request request = {stopwatch, page};
    struct http_fetch_plan plan = {
        .url = stopwatch->url,
        .path = path,
        .bearer = stopwatch->bearer,
        .reply_bytes_max = PAGE_BYTES_MAX,
        .timeout_s = page_timeout_s,
    };
    if (!http_fetch_start(&stopwatch->pool, &plan, on_page, &request))
        fail(stopwatch, "cannot be asked", SLICE("out of memory"));
    while (request.status == 0 && !stopwatch->has_failed)
        uv_run(&stopwatch->loop.uv, UV_RUN_ONCE);
    return request.status;
}

/* One event may carry several tokens, which only the engine's running count shows. */
static void read_line(struct timed_reply *reply, struct slice line, double now_s)
{
    struct json event, choice;
    if (!slice_skip(&line, "data:") || json_parse(slice_trim(line), &event, NULL) != JSON_OK)
        return;
    if (json_is_set(json_get(event, "error")))
        fail(reply->stopwatch, "broke off a reply", line);
    struct json_cursor choices = json_items(json_get(event, "choices"));
    if (!json_next_item(&choices, &choice))
        return;

    uint64_t tokens;
    if (!json_to_unsigned(json_get(json_get(event, "usage"), "completion_tokens"), &tokens))
        tokens = timed_reply_tokens(reply) + 1;
    struct token_time time = {now_s, (uint32_t)tokens};
    if (time.tokens > timed_reply_tokens(reply))
        BUFFER_PUSH(&reply->times, time);
}

static void on_received(void *owner, const struct http_head *head, struct slice body, bool last)
{
    struct timed_reply *reply = owner;
    double now_s = clock_now_s();
    if (head)
        reply->status = head->status;
    if (last)
        reply->call = NULL;

    buffer_append(&reply->unread, body);
    struct slice rest = buffer_slice(&reply->unread);
    while (reply->status == 200 && rest.length > 0 && memchr(rest.data, '\n', rest.length))
        read_line(reply, slice_cut(&rest, '\n'), now_s);
    json_done();

    if (reply->status != 200 && last)
        fail(reply->stopwatch, "refuses a completion", rest);
    else if (rest.length > EVENT_BYTES_MAX || reply->unread.failed || reply->times.failed)
        fail(reply->stopwatch, "sends more than can be kept", rest);
    buffer_consume(&reply->unread, reply->unread.length - rest.length);
}

static void on_failed(void *owner, enum call_failure failure, const char *cause)
{
    (void)failure;
    struct timed_reply *reply = owner;
    reply->call = NULL;
    fail(reply->stopwatch, "failed during a completion", slice_of(cause));
}

/* Token ids give a prompt an exact length, and spare the engine its tokenizer. */
static void write_request(struct buffer *out, struct slice model, uint64_t seed,
                          uint32_t prompt_tokens, uint32_t output_tokens)
{
    buffer_printf(out,
                  "{\"model\":%.*s,\"max_tokens\":%" PRIu32 ",\"ignore_eos\":true,\"stream\":true,"
                  "\"stream_options\":{\"include_usage\":true,\"continuous_usage_stats\":true},"
                  "\"prompt\":[",
                  SLICE_PRINT(model), output_tokens);
    struct random random = {seed};
    for (uint32_t i = 0; i < prompt_tokens; i++) {
        buffer_append_unsigned(out, FIRST_TOKEN_ID + random_next(&random) % TOKEN_IDS);
        buffer_append_text(out, i + 1 < prompt_tokens ? "," : "]}");
    }
}

void timed_reply_start(struct timed_reply *reply, struct stopwatch *stopwatch, uint64_t seed,
                       uint32_t prompt_tokens, uint32_t output_tokens)
{
    static const struct http_call_events events = {on_received, on_failed};
    reply->stopwatch = stopwatch;
    write_request(&reply->request, buffer_slice(&stopwatch->model), seed, prompt_tokens,
                  output_tokens);
    reply->request_slice = buffer_slice(&reply->request);

    struct http_call_plan plan = {stopwatch->url, {0}, &reply->request_slice, 1, reply_timeouts};
    http_begin_request(&plan.head, SLICE("POST"), stopwatch->url, SLICE("/v1/completions"));
    if (stopwatch->bearer)
        buffer_printf(&plan.head, "authorization: Bearer %s\r\n", stopwatch->bearer);
    buffer_append(&plan.head, buffer_slice(&stopwatch->header));
    buffer_printf(&plan.head, "content-type: application/json\r\ncontent-length: %zu\r\n\r\n",
                  reply->request.length);

    reply->sent_s = clock_now_s();
    reply->call = http_call_start(&stopwatch->pool, &plan, &events, reply);
    if (!reply->call || reply->request.failed)
        fail(stopwatch, "cannot be asked", SLICE("out of memory"));
}

bool timed_reply_await(struct timed_reply *reply, uint32_t tokens)
{
    struct stopwatch *stopwatch = reply->stopwatch;
    while (timed_reply_tokens(reply) < tokens && reply->call && !stopwatch->has_failed)
        uv_run(&stopwatch->loop.uv, UV_RUN_ONCE);
    if (timed_reply_tokens(reply) < tokens)
        fail(stopwatch, "ended a reply too soon",
             SLICE("it must stream, obey ignore_eos, and run three requests at once"));
    return !stopwatch->has_failed;
}

void timed_reply_free(struct timed_reply *reply)
{
    http_call_cancel(reply->call);
    buffer_free(&reply->request);
    buffer_free(&reply->unread);
    buffer_free(&reply->times);
}
