/* A line as the client of its request, and whether the request's end is the line's result. */
#include "batch/runner.h"

#include "metrics/metrics.h"
#include "proxy/request.h"

#include <math.h>

#define REPLY_BYTES_MAX (64 * MIB)

/* With the waits between them doubling from a second, these tries take about a minute. */
enum {
    FAILURES_MAX = 7
};

/* How long a job starts no lines after one has met an outage or a limit. */
static const double pause_min_s = 1;
static const double pause_max_s = 60;

static struct router *router_of(const struct line *line)
{
    return line->active->runner->proxy->router;
}

static void pause_job(struct active_job *job, double wait_s)
{
    wait_s = MIN(MAX(wait_s, pause_min_s), pause_max_s);
    job->resume_s = MAX(job->resume_s, loop_now_s(job->runner->proxy->loop) + wait_s);
}

static bool has_ready_engine(const struct pool *pool)
{
    for (size_t i = 0; pool && i < pool->count; i++) {
        const struct engine *engine = pool->targets[i]->engine;
        if (engine->healthy && !engine->unreachable && !engine->asleep && !engine->drained)
            return true;
    }
    return false;
}

/*
 * Whether the state of the fleet explains a failure. A model that nobody lists may be misspelt, or
 * may have left the fleet with its engines. Only a success of the same job tells the two apart.
 */
static bool is_outage(const struct line *line)
{
    const struct request *request = line->request;
    if (request->provider)
        return false;
    struct fleet_view *view = fleet_view(router_of(line)->fleet);
    if (!view)
        return true;

    const struct pool *pool =
        request->model ? fleet_view_find(view, slice_of(request->model->name)) : NULL;
    bool is_down = !has_ready_engine(pool ? pool : &view->everyone) ||
                   (!pool && line->status == 404 && line->active->terms.has_succeeded);
    fleet_view_release(view);
    return is_down;
}

static void count_failure(struct line *line)
{
    line->is_postponed = ++line->failures < FAILURES_MAX;
    line->delay_s = MIN(exp2((double)line->failures - 1),
                        (double)router_of(line)->options->backoff_ms_max / 1000);
}

static void judge(struct line *line)
{
    int status = line->status;
    bool is_failure =
        status >= 500 || status == 408 || line->request->outcome == OUTCOME_QUARANTINED;
    if (status == 429 || status == 503 || ((is_failure || status == 404) && is_outage(line))) {
        line->is_postponed = true;
        pause_job(line->active, 0);
    } else if (is_failure) {
        count_failure(line);
    }
}

static void hand_in(struct line *line)
{
    bool is_success = line->status / 100 == 2 && !line->error_code && !line->is_postponed;
    const char *ending = is_success ? "completed" : "failed";
    metrics_count(METRIC_BATCH_LINES, LABELS(line->is_postponed ? "postponed" : ending));
    line->active->terms.has_succeeded |= is_success;
    if (line->is_postponed || line->error_code)
        buffer_free(&line->reply);
    runner_take_result(line);
}

static void fail(struct line *line, const char *code, const char *message)
{
    line->error_code = code;
    line->error_message = message;
}

static void on_sent(void *self)
{
    struct line *line = self;
    line->active->is_unheld = line->request->provider;
    runner_note_sent(line);
}

static void on_head(void *self, const struct client_head *head)
{
    struct line *line = self;
    line->status = head->status;
    line->request_id = line->request->id;
    if (head->status == 429 || head->status == 503)
        pause_job(line->active,
                  http_retry_after_s(http_find_header(buffer_slice(head->headers), "retry-after")));
}

static bool on_write(void *self, struct slice text)
{
    struct line *line = self;
    if (line->reply.length + text.length > REPLY_BYTES_MAX)
        fail(line, "reply_too_large", "the engine's reply is over 64 MiB");
    if (!line->error_code) {
        buffer_append(&line->reply, text);
        line->charged_bytes += text.length;
        line->active->bytes += text.length;
    }
    return true;
}

static void on_end(void *self, struct slice text)
{
    struct line *line = self;
    on_write(line, text);
    if (line->reply.failed)
        line->status = 503;
    judge(line);
    hand_in(line);
}

static void on_abort(void *self)
{
    struct line *line = self;
    line->status = 502;
    fail(line, "reply_cut_short", "the engine did not finish its reply");
    judge(line);
    hand_in(line);
}

static bool make_head(const struct job_terms *terms, size_t length, struct http_request *incoming)
{
    struct buffer text = {0};
    buffer_printf(&text, "POST %s HTTP/1.1\r\n", terms->endpoint->route);
    http_write_header(&text, "content-type", SLICE("application/json"));
    http_write_number_header(&text, "content-length", length);
    buffer_append_text(&text, terms->credential);
    buffer_append_text(&text, "\r\n");

    struct http_reader reader = {0};
    http_reader_reset(&reader, HTTP_REQUEST);
    bool is_made =
        !text.failed && http_read_head(&reader, &(struct http_input){text.data, text.length},
                                       &incoming->head) == HTTP_READ_DONE;
    http_reader_free(&reader);
    buffer_free(&text);

    incoming->method = SLICE("POST");
    incoming->target = incoming->path = slice_of(terms->endpoint->route);
    return is_made;
}

/* False means that the router has no memory for the line just now. */
static bool start_request(struct line *line, struct tenant *tenant)
{
    static const struct client_methods methods = {on_head, on_write, on_end, on_abort, on_sent};
    struct runner *runner = line->active->runner;
    struct router *router = router_of(line);
    const struct job_terms *terms = &line->active->terms;

    struct http_request incoming = {.budget = &router->body_budget};
    if (!budget_take(incoming.budget, line->body.capacity))
        return false;
    SWAP(incoming.body, line->body);
    if (make_head(terms, incoming.body.length, &incoming))
        line->request =
            request_create(runner->proxy, (struct client){&methods, line}, terms->endpoint, false);
    if (!line->request) {
        http_request_free(&incoming, runner->proxy->loop);
        return false;
    }

    struct ticket *ticket = &line->request->ticket;
    ticket->hold.is_background = ticket->hold.is_batch = ticket->hold.is_shared = true;
    ticket->share = tenant ? &tenant->job_share : &runner->share;
    line->request->tenant = tenant_retain(tenant);
    if (router->access_log)
        line->request->observed.access_line = access_log_begin(router->access_log, NULL, &incoming);
    request_start(line->request, &incoming);
    return true;
}

void line_start(struct line *line, bool is_key_refused)
{
    const struct router *router = router_of(line);
    struct slice owner = slice_of(line->active->terms.owner);
    bool needs_tenant = slice_skip(&owner, TENANT_OWNER);
    struct tenant *tenant = needs_tenant ? tenants_find(router->tenants, owner) : NULL;

    if (is_key_refused || (needs_tenant && !tenant)) {
        /* The key may be missing only while its file is written, so the line gets more tries. */
        fail(line, "invalid_api_key",
             "the key that created the batch has been revoked, or has expired");
        count_failure(line);
        hand_in(line);
    } else if (line->body.length >
               MIN(router->options->body_bytes_max, router->body_budget.limit / 2)) {
        fail(line, "request_too_large",
             "the request body is over --max-payload-size, or half of --max-buffered-bytes");
        hand_in(line);
    } else if (!start_request(line, tenant)) {
        line->is_postponed = true;
        pause_job(line->active, 0);
        hand_in(line);
    }
    tenant_release(tenant);
}
