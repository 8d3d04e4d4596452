#include "sim/server.h"

#include "api/errors.h"
#include "base/clock.h"
#include "base/url.h"
#include "http/listener.h"
#include "sim/apis/formats.h"
#include "sim/render.h"
#include "sim/vllm_metrics.h"

#include <inttypes.h>
#include <stdlib.h>

struct sim_server {
    struct sim_settings settings;
    struct sim_engine *engine;
    struct alarm *step_alarm;
    double step_end_s;
    bool is_stepping;
    uint32_t tokens_per_write;

    /* By which a replay can tell that the machine did not keep up with the model. */
    uint64_t first_tokens;
    double first_tokens_late_s;

    struct budget body_budget;
    struct http_server http;
    struct http_server *dealt_to;
    struct http_listener *listener; /* NULL while the engine is dead. */
    struct url url;
    struct alarm *life_alarm; /* For its death, and then for its return. */
};

/* How long a killed engine takes to come back. */
static const double restart_s = 3;

/* A completion that the engine is working on, and the client that waits for it. */
struct order {
    struct sim_completion completion;
    struct sim_server *server;
    struct http_exchange *exchange;
    double arrived_s;
    struct buffer unsent_events;
};

static const struct sim_format *format_of(const struct order *order)
{
    static const struct sim_format *const formats[] = {
        [SIM_API_CHAT] = &sim_completions_format,
        [SIM_API_COMPLETIONS] = &sim_completions_format,
        [SIM_API_MESSAGES] = &sim_messages_format,
        [SIM_API_RESPONSES] = &sim_responses_format,
        [SIM_API_EMBEDDINGS] = &sim_embeddings_format,
    };
    return formats[order->completion.api];
}

/* Frees `body`. */
static void reply(struct http_exchange *exchange, int status, const char *type, struct buffer *body)
{
    http_reply_begin(exchange, status, NO_SLICE);
    http_reply_with(exchange, type, body);
    buffer_free(body);
}

static void refuse(void *server, struct http_exchange *exchange, int status, const char *cause)
{
    (void)server;
    struct buffer body = {0};
    api_write_error(&body, &(struct api_error){status, cause, .request_id = ""});
    reply(exchange, status, "application/json", &body);
}

static void refuse_in_api(struct http_exchange *exchange, enum sim_api api, int status,
                          const char *cause)
{
    if (api != SIM_API_MESSAGES) {
        refuse(NULL, exchange, status, cause);
        return;
    }
    struct buffer body = {0};
    sim_messages_write_error(&body, status, cause);
    reply(exchange, status, "application/json", &body);
}

/* Each step starts when the last was due to end, so that late alarms do not slow the engine. */
static void begin_step(struct sim_server *server)
{
    double duration_s;
    server->is_stepping = sim_engine_begin_step(server->engine, &duration_s);
    if (server->is_stepping)
        server->step_end_s += duration_s;
}

static void catch_up(struct sim_server *server, double now_s)
{
    while (server->is_stepping && server->step_end_s <= now_s) {
        sim_engine_end_step(server->engine);
        begin_step(server);
    }
    if (server->is_stepping)
        alarm_set(server->step_alarm, server->step_end_s - clock_now_s());
}

static void on_step_due(void *owner)
{
    struct sim_server *server = owner;
    catch_up(server, clock_now_s());
}

static void free_order(struct order *order)
{
    sim_completion_free(&order->completion);
    buffer_free(&order->unsent_events);
    free(order);
}

/* vLLM sends a stream's head before it queues the request, so the head is no sign of progress. */
static void begin_stream(struct order *order)
{
    struct http_exchange *exchange = order->exchange;
    struct buffer *head = http_reply_begin(exchange, 200, NO_SLICE);
    http_write_header(head, "content-type", SLICE("text/event-stream; charset=utf-8"));
    http_reply_end_head(exchange, -1);

    struct buffer events = {0};
    if (format_of(order)->write_opening)
        format_of(order)->write_opening(&events, &order->completion);
    struct slice piece = events.failed ? SLICE("") : buffer_slice(&events);
    http_reply_write(exchange, &piece, 1);
    buffer_free(&events);
}

/* An engine does not wait for a slow client; what piles up is bounded by the reply's length. */
static void stream_token(struct order *order, bool last)
{
    uint32_t earlier_tokens = order->completion.job.generated_tokens - 1;
    struct buffer *events = &order->unsent_events;
    format_of(order)->write_events(events, &order->completion);
    if (!last && earlier_tokens % order->server->tokens_per_write != 0)
        return;

    struct slice piece = events->failed ? SLICE("") : buffer_slice(events);
    if (last)
        http_reply_end(order->exchange, &piece, 1);
    else
        http_reply_write(order->exchange, &piece, 1);
    buffer_clear(events);
}

static void on_token(struct sim_job *job, bool last)
{
    struct order *order = CONTAINER_OF(job, struct order, completion.job);
    if (job->generated_tokens == 1) {
        order->completion.wait_s = order->server->step_end_s - order->arrived_s;
        order->server->first_tokens++;
        order->server->first_tokens_late_s += clock_now_s() - order->server->step_end_s;
    }
    if (order->completion.is_streamed) {
        stream_token(order, last);
    } else if (last) {
        struct buffer body = {0};
        format_of(order)->write_whole(&body, &order->completion);
        reply(order->exchange, 200, "application/json", &body);
    }
    if (last)
        free_order(order);
}

static void on_client_left(void *owner)
{
    struct order *order = owner;
    sim_engine_cancel(order->server->engine, &order->completion.job);
    free_order(order);
}

static void take_order(struct sim_server *server, struct http_exchange *exchange, enum sim_api api)
{
    static const struct http_exchange_events events = {on_client_left};

    struct order *order = malloc(sizeof *order);
    if (!order) {
        refuse_in_api(exchange, api, 503, "out of memory");
        return;
    }
    *order = (struct order){{.api = api}, server, exchange, clock_now_s()};

    /* Or the job would join a step that, by the model's clock, began before it came. */
    catch_up(server, order->arrived_s);

    struct problem problem;
    struct slice body = buffer_slice(&http_exchange_request(exchange)->body);
    int status = sim_completion_read(&order->completion, body, &server->settings, &problem);
    if (status == 200 && !sim_engine_submit(server->engine, &order->completion.job, &problem))
        status = 400;
    if (status != 200) {
        refuse_in_api(exchange, api, status, problem.message);
        free_order(order);
        return;
    }

    http_exchange_watch(exchange, &events, order);
    if (order->completion.is_streamed)
        begin_stream(order);
    if (!server->is_stepping) {
        server->step_end_s = order->arrived_s;
        begin_step(server);
        alarm_set(server->step_alarm, server->step_end_s - clock_now_s());
    }
}

static void inspect(struct http_exchange *exchange, enum sim_api api, sim_inspector *inspector)
{
    struct problem problem;
    struct buffer body = {0};
    struct slice request = buffer_slice(&http_exchange_request(exchange)->body);
    int status = inspector(&body, request, api, &problem);
    if (status == 200)
        reply(exchange, status, "application/json", &body);
    else
        refuse_in_api(exchange, api, status, problem.message);
}

/* By this route smg knows a vLLM, whose load it then reads from /metrics. */
static void serve_version(struct sim_server *server, struct http_exchange *exchange)
{
    (void)server;
    struct buffer body = {0};
    buffer_append_text(&body, "{\"version\":\"" KVROUTE_VERSION "+simulated\"}");
    reply(exchange, 200, "application/json", &body);
}

static void serve_health(struct sim_server *server, struct http_exchange *exchange)
{
    (void)server;
    reply(exchange, 200, "text/plain", &(struct buffer){0});
}

static void serve_models(struct sim_server *server, struct http_exchange *exchange)
{
    struct buffer body = {0};
    buffer_append_text(&body, "{\"object\":\"list\",\"data\":[{\"id\":\"" SIM_MODEL "\","
                              "\"object\":\"model\",\"created\":0,\"owned_by\":\"vllm\","
                              "\"root\":\"" SIM_MODEL "\",\"parent\":null,\"max_model_len\":");
    buffer_append_unsigned(&body, sim_context_tokens(&server->settings));
    buffer_append_text(&body, "}]}");
    reply(exchange, 200, "application/json", &body);
}

static void serve_metrics(struct sim_server *server, struct http_exchange *exchange)
{
    struct sim_stats stats = sim_engine_stats(server->engine);
    struct buffer body = {0};
    sim_write_vllm_metrics(&body, &server->settings, &stats);
    buffer_printf(&body,
                  "simulated_first_tokens_total %" PRIu64 "\n"
                  "simulated_first_token_late_seconds_total %.6f\n",
                  server->first_tokens, server->first_tokens_late_s);
    reply(exchange, 200, "text/plain; version=0.0.4", &body);
}

static void serve_kill(struct sim_server *server, struct http_exchange *exchange)
{
    struct buffer body = {0};
    buffer_printf(&body, "%s is dying, and will be back in %.0f s with an empty cache.\n",
                  server->url.text, restart_s);
    reply(exchange, 200, "text/plain", &body);
    alarm_set(server->life_alarm, 0);
}

static const struct {
    const char *path;
    void (*serve)(struct sim_server *server, struct http_exchange *exchange);
} get_routes[] = {
    {"/v1/models", serve_models},
    {"/health", serve_health},
    {"/metrics", serve_metrics},
    {"/version", serve_version},
};

static const struct {
    const char *path;
    enum sim_api api;
    sim_inspector *inspector; /* NULL where the engine computes the prompt. */
} post_routes[] = {
    {"/v1/chat/completions", SIM_API_CHAT},
    {"/v1/completions", SIM_API_COMPLETIONS},
    {"/v1/messages", SIM_API_MESSAGES},
    {"/v1/responses", SIM_API_RESPONSES},
    {"/v1/embeddings", SIM_API_EMBEDDINGS},
    {"/v1/chat/completions/render", SIM_API_CHAT, sim_render},
    {"/v1/completions/render", SIM_API_COMPLETIONS, sim_render},
    {"/v1/messages/render", SIM_API_MESSAGES, sim_render},
    {"/v1/responses/render", SIM_API_RESPONSES, sim_render},
    {"/v1/messages/count_tokens", SIM_API_MESSAGES, sim_count_tokens},
    {"/tokenize", SIM_API_COMPLETIONS, sim_list_tokens},
};

static void handle(void *server, struct http_exchange *exchange)
{
    const struct http_request *request = http_exchange_request(exchange);
    struct slice target = request->target;
    struct slice path = slice_cut(&target, '?');
    if (slice_is(request->method, "POST") && slice_is(path, SIM_KILL_PATH)) {
        serve_kill(server, exchange);
        return;
    }
    for (size_t i = 0; slice_is(request->method, "GET") && i < COUNT_OF(get_routes); i++) {
        if (slice_is(path, get_routes[i].path)) {
            get_routes[i].serve(server, exchange);
            return;
        }
    }
    for (size_t i = 0; slice_is(request->method, "POST") && i < COUNT_OF(post_routes); i++) {
        if (!slice_is(path, post_routes[i].path))
            continue;
        if (post_routes[i].inspector)
            inspect(exchange, post_routes[i].api, post_routes[i].inspector);
        else
            take_order(server, exchange, post_routes[i].api);
        return;
    }
    refuse(server, exchange, 404,
           "a simulated engine answers only POST to /v1/chat/completions, /v1/completions, "
           "/v1/messages, /v1/responses and /v1/embeddings");
}

/* The first start picks a port, and later ones take it again. */
static bool open_to_clients(struct sim_server *server, struct problem *problem)
{
    server->engine = sim_engine_create(&server->settings, on_token);
    if (!server->engine || !server->step_alarm || !server->life_alarm)
        return problem_set(problem, "out of memory");
    server->listener = http_listener_open("127.0.0.1", server->url.port, problem);
    return server->listener &&
           http_listener_start(server->listener, &server->dealt_to, 1, problem) &&
           url_parse(slice_of(http_listener_url(server->listener)), &server->url, problem);
}

static void close_to_clients(struct sim_server *server)
{
    http_listener_close(server->listener);
    server->listener = NULL;
    http_server_stop(&server->http); /* Which cancels every job. */
    sim_engine_destroy(server->engine);
    server->engine = NULL;
}

static void on_life_alarm(void *owner)
{
    struct sim_server *server = owner;
    struct problem problem;
    if (!server->listener && open_to_clients(server, &problem))
        return;

    close_to_clients(server);
    alarm_clear(server->step_alarm);
    server->is_stepping = false;
    alarm_set(server->life_alarm, restart_s);
}

struct sim_server *sim_server_start(struct loop *loop, const struct sim_settings *settings,
                                    struct problem *problem)
{
    struct sim_server *server = malloc(sizeof *server);
    if (!server) {
        problem_set(problem, "out of memory");
        return NULL;
    }
    *server = (struct sim_server){
        .settings = *settings,
        .step_alarm = alarm_create(loop, on_step_due, server),
        .life_alarm = alarm_create(loop, on_life_alarm, server),
        .tokens_per_write = 1,
        .body_budget.limit = GIB,
        .dealt_to = &server->http,
    };

    struct http_server_settings http = {
        .handle = handle,
        .refuse = refuse,
        .context = server,
        .budget = &server->body_budget,
        .body_bytes_max = 64 * MIB,
        .stall_timeout_s = 60,
        .idle_timeout_s = 5, /* As vLLM's. */
    };
    http_server_init(&server->http, loop, &http);

    if (!open_to_clients(server, problem)) {
        sim_server_stop(server);
        return NULL;
    }
    return server;
}

void sim_server_batch_events(struct sim_server *server, uint32_t tokens_per_write)
{
    server->tokens_per_write = tokens_per_write;
}

const char *sim_server_url(const struct sim_server *server)
{
    return server->url.text;
}

void sim_server_stop(struct sim_server *server)
{
    if (!server)
        return;
    close_to_clients(server);
    alarm_destroy(server->step_alarm);
    alarm_destroy(server->life_alarm);
    free(server);
}
