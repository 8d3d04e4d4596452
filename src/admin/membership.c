/*
 * Adding and removing engines, in vllm-project/router's two styles. An addition has three steps:
 *
 *     wait until it is up -> order it added -> wait until the probes have passed it
 *
 * So an engine that is still loading never shows in the fleet, and one that has been reported as
 * added can take the very next request.
 */
#include "admin/admin.h"

#include "base/json.h"
#include "discovery/management.h"
#include "http/fetch.h"
#include "proxy/respond.h"

#include <stdlib.h>

static const double knock_pause_s = 0.25;
static const double look_pause_s = 0.01;

/* Where to send the outcome: as plain text, or in the JSON of /workers. */
struct caller {
    struct proxy *proxy;
    struct http_exchange *exchange;
    enum order_kind kind;
    bool wants_json;
};

struct change {
    struct caller caller;
    struct order order;
    bool is_ordered;
    double deadline_s;
    struct alarm *alarm;
    struct http_fetch *fetch;
};

static void answer(const struct caller *caller, int status, const char *format, ...) PRINTF_LIKE(3);

static void answer(const struct caller *caller, int status, const char *format, ...)
{
    struct buffer message = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&message, format, arguments);
    va_end(arguments);
    if (!caller->wants_json) {
        respond(caller->proxy, caller->exchange, status, "text/plain; charset=utf-8", &message);
        return;
    }

    struct buffer body = {.failed = message.failed};
    if (status == 200)
        buffer_append_text(&body, "{\"success\":true,\"message\":");
    else
        buffer_printf(&body, "{\"code\":\"%s_WORKER_FAILED\",\"error\":",
                      caller->kind == ORDER_ADD ? "ADD" : "REMOVE");
    json_write_string(&body, buffer_slice(&message));
    buffer_append_byte(&body, '}');
    buffer_free(&message);
    respond(caller->proxy, caller->exchange, status, "application/json", &body);
}

static void destroy(void *owner)
{
    struct change *change = owner;
    if (change->is_ordered)
        management_withdraw(change->caller.proxy->router->management, &change->order);
    http_fetch_cancel(change->fetch);
    alarm_destroy(change->alarm);
    free(change);
}

static void on_expire(void *owner)
{
    struct change *change = owner;
    answer(&change->caller, 503, "the router is shutting down");
    destroy(change);
}

static void report(const struct caller *caller, const struct order *order)
{
    const char *url = order->url.text;
    if (order->result == ORDER_DUPLICATE)
        answer(caller, 400, "Worker %s already exists", url);
    else if (order->result == ORDER_KEPT)
        answer(caller, 409, "Worker %s was discovered, and would return; use /kvroute/drain", url);
    else if (order->result == ORDER_FAILED)
        answer(caller, 400, "%s", order->problem.message);
    else if (order->kind == ORDER_ADD)
        answer(caller, 200, "Successfully added worker: %s", url);
    else if (caller->wants_json)
        answer(caller, 200, "Worker %s removed successfully", url);
    else
        answer(caller, 200, "Successfully removed worker: %s", url);
}

enum standing {
    ABSENT,
    UNHEALTHY,
    HEALTHY,
};

static enum standing find_standing(struct fleet *fleet, const struct url *url)
{
    struct fleet_view *view = fleet_view(fleet);
    const struct engine *engine = view ? fleet_view_find_engine(view, url->text) : NULL;
    enum standing standing = ABSENT;
    if (engine)
        standing = engine->healthy ? HEALTHY : UNHEALTHY;
    fleet_view_release(view);
    return standing;
}

static void await_probes(struct change *change)
{
    const struct proxy *proxy = change->caller.proxy;
    const struct order *order = &change->order;
    if (order->kind == ORDER_ADD && order->result == ORDER_DONE &&
        loop_now_s(proxy->loop) < change->deadline_s &&
        find_standing(proxy->router->fleet, &order->url) == UNHEALTHY) {
        alarm_set(change->alarm, look_pause_s);
        return;
    }
    report(&change->caller, order);
    destroy(change);
}

static void on_carried_out(struct task *task)
{
    struct change *change = CONTAINER_OF(task, struct change, order.done);
    const struct proxy *proxy = change->caller.proxy;

    /* A probe and a listing. An engine that fails them is added all the same, and probed again. */
    change->deadline_s = loop_now_s(proxy->loop) + 2 * proxy->router->options->health_timeout_s;
    await_probes(change);
}

static void place_order(struct change *change)
{
    change->is_ordered = true;
    management_post(change->caller.proxy->router->management, &change->order);
}

static void on_knocked(void *owner, const struct http_fetched *result)
{
    struct change *change = owner;
    change->fetch = NULL;

    /* As for the probes, any answer but a server error shows that it is up. */
    if (result->status != 0 && result->status < 500) {
        place_order(change);
    } else if (loop_now_s(change->caller.proxy->loop) < change->deadline_s) {
        alarm_set(change->alarm, knock_pause_s);
    } else {
        answer(
            &change->caller, 400,
            "Timeout waiting for worker %s to become healthy (--worker-startup-timeout-secs): %s",
            change->order.url.text, result->cause ? result->cause : "it answers with an error");
        destroy(change);
    }
}

static void knock(struct change *change)
{
    struct proxy *proxy = change->caller.proxy;
    const struct options *options = proxy->router->options;
    struct http_fetch_plan plan = {
        .url = &change->order.url,
        .path = options->health_path,
        .bearer = options->api_key,
        .discards_reply = true,
        .timeout_s = MIN(options->health_timeout_s, options->startup_timeout_s),
    };
    change->fetch = http_fetch_start(&proxy->pool, &plan, on_knocked, change);
    if (!change->fetch)
        on_knocked(change, &(struct http_fetched){.cause = "the router is out of memory"});
}

static void on_alarm(void *owner)
{
    struct change *change = owner;
    if (change->is_ordered)
        await_probes(change);
    else
        knock(change);
}

static void on_closed(void *owner)
{
    struct change *change = owner;
    respond_to_nobody(change->caller.proxy, change->caller.exchange);
    destroy(change);
}

static void begin(const struct caller *caller, const struct order *order)
{
    static const struct http_exchange_events events = {.closed = on_closed, .expire = on_expire};
    struct proxy *proxy = caller->proxy;

    struct change *change = malloc(sizeof *change);
    struct alarm *alarm = change ? alarm_create(proxy->loop, on_alarm, change) : NULL;
    if (!alarm) {
        free(change);
        answer(caller, 503, "the router is out of memory");
        return;
    }
    *change = (struct change){
        .caller = *caller,
        .order = *order,
        .deadline_s = loop_now_s(proxy->loop) + proxy->router->options->startup_timeout_s,
        .alarm = alarm,
    };
    change->order.kind = caller->kind;
    change->order.loop = proxy->loop;
    change->order.done.run = on_carried_out;
    http_exchange_watch(caller->exchange, &events, change);

    if (caller->kind == ORDER_ADD && find_standing(proxy->router->fleet, &order->url) == ABSENT)
        knock(change);
    else
        place_order(change);
}

static void change_fleet(const struct caller *caller, struct slice name, struct order *order)
{
    /* Lists name an engine's ranks URL@RANK, and the engine comes and goes whole. */
    url_cut_rank(&name);

    bool needs_role = caller->kind == ORDER_ADD && caller->proxy->router->connector;
    if (name.length == 0)
        answer(caller, 400, "give the engine's URL as url");
    else if (!url_parse(name, &order->url, &order->problem))
        answer(caller, 400, "%s", order->problem.message);
    else if (needs_role && order->role == ROLE_WHOLE)
        answer(caller, 400,
               "the fleet is split: POST to /workers, with a worker_type of prefill or decode");
    else
        begin(caller, order);
}

static void change_by_query(const struct caller *caller)
{
    char storage[PATH_BYTES_MAX];
    struct slice target = http_exchange_request(caller->exchange)->target;
    change_fleet(caller, query_find(target, "url", storage), &(struct order){0});
}

void admin_add_worker(struct proxy *proxy, struct http_exchange *exchange)
{
    change_by_query(&(struct caller){proxy, exchange, ORDER_ADD});
}

void admin_remove_worker(struct proxy *proxy, struct http_exchange *exchange)
{
    change_by_query(&(struct caller){proxy, exchange, ORDER_REMOVE});
}

void admin_create_worker(struct proxy *proxy, struct http_exchange *exchange)
{
    struct caller caller = {proxy, exchange, ORDER_ADD, .wants_json = true};
    struct order order = {0};
    struct json root;
    struct slice body = slice_first(buffer_slice(&http_exchange_request(exchange)->body), 64 * KIB);
    if (json_parse(body, &root, &order.problem) != JSON_OK) {
        answer(&caller, 400, "the body is not valid JSON: %s", order.problem.message);
        return;
    }

    uint64_t port = 0;
    struct json given_port = json_get(root, "bootstrap_port");
    if (json_is_set(given_port) && (!json_to_unsigned(given_port, &port) || port > UINT16_MAX)) {
        answer(&caller, 400, "bootstrap_port is not a port");
        return;
    }
    order.bootstrap_port = (uint16_t)port;

    struct json type = json_get(root, "worker_type");
    if (proxy->router->connector && json_string_is(type, "prefill"))
        order.role = ROLE_PREFILL;
    else if (proxy->router->connector && json_string_is(type, "decode"))
        order.role = ROLE_DECODE;

    struct buffer storage = {0};
    change_fleet(&caller, json_string(json_get(root, "url"), &storage), &order);
    buffer_free(&storage);
}

void admin_delete_worker(struct proxy *proxy, struct http_exchange *exchange)
{
    char storage[PATH_BYTES_MAX];
    struct slice name = path_parameter(http_exchange_request(exchange)->target, 1, storage);
    change_fleet(&(struct caller){proxy, exchange, ORDER_REMOVE, .wants_json = true}, name,
                 &(struct order){0});
}
