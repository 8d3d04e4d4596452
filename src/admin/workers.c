/* vllm-project/router's account of the fleet. What it calls a worker is a target. */
#include "admin/admin.h"

#include "base/clock.h"
#include "base/json.h"
#include "proxy/respond.h"

static const char *const role_names[ROLE_COUNT] = {"regular", "prefill", "decode"};

typedef void worker_writer(const struct target *target, enum role role, struct buffer *body);

/* Role by role, with commas between. Adds to `counts`. */
static void write_each(struct proxy *proxy, worker_writer *write, struct buffer *body,
                       size_t counts[ROLE_COUNT])
{
    struct fleet_view *view = fleet_view(proxy->router->fleet);
    body->failed |= !view;

    size_t total = 0;
    for (enum role role = 0; view && role < ROLE_COUNT; role++) {
        for (size_t i = 0; i < view->everyone.count; i++) {
            const struct target *target = view->everyone.targets[i];
            if (!(target->engine->roles >> role & 1))
                continue;
            if (total++ > 0)
                buffer_append_byte(body, ',');
            write(target, role, body);
            counts[role]++;
        }
    }
    fleet_view_release(view);
}

static void write_name(const struct target *target, enum role role, struct buffer *body)
{
    (void)role;
    json_write_string(body, slice_of(target->name));
}

void admin_list_workers(struct proxy *proxy, struct http_exchange *exchange)
{
    struct buffer body = {0};
    buffer_append_text(&body, "{\"urls\":[");
    write_each(proxy, write_name, &body, (size_t[ROLE_COUNT]){0});
    buffer_append_text(&body, "]}");
    respond(proxy, exchange, 200, "application/json", &body);
}

/* Leaves the object open. */
static void write_summary(const char *name, const struct engine *engine, struct buffer *body)
{
    buffer_append_text(body, "{\"url\":");
    json_write_string(body, slice_of(name));
    buffer_append_text(body, ",\"model_id\":");
    fleet_write_base_model(engine, body);
    buffer_printf(body, ",\"is_healthy\":%s", engine->healthy ? "true" : "false");
}

static void write_details(const struct target *target, enum role role, struct buffer *body)
{
    write_summary(target->name, target->engine, body);
    buffer_printf(body,
                  ",\"worker_type\":\"%s\",\"load\":%u,\"connection_mode\":\"Http\","
                  "\"priority\":50,\"cost\":1.0",
                  role_names[role], target->load.in_flight);

    unsigned port = target->engine->bootstrap_port;
    if (role == ROLE_PREFILL)
        buffer_printf(body, port ? ",\"bootstrap_port\":%u" : ",\"bootstrap_port\":null", port);
    buffer_append_byte(body, '}');
}

void admin_workers(struct proxy *proxy, struct http_exchange *exchange)
{
    size_t counts[ROLE_COUNT] = {0};
    struct buffer body = {0};
    buffer_append_text(&body, "{\"workers\":[");
    write_each(proxy, write_details, &body, counts);
    buffer_printf(&body,
                  "],\"total\":%zu,\"stats\":{\"prefill_count\":%zu,\"decode_count\":%zu,"
                  "\"regular_count\":%zu}}",
                  counts[ROLE_WHOLE] + counts[ROLE_PREFILL] + counts[ROLE_DECODE],
                  counts[ROLE_PREFILL], counts[ROLE_DECODE], counts[ROLE_WHOLE]);
    respond(proxy, exchange, 200, "application/json", &body);
}

/* By a target's name, or by its engine's URL however that is spelt. */
static bool write_named(const struct fleet_view *view, struct slice name, struct buffer *body)
{
    for (size_t i = 0; i < view->everyone.count; i++) {
        const struct target *target = view->everyone.targets[i];
        if (slice_is(name, target->name)) {
            write_summary(target->name, target->engine, body);
            return true;
        }
    }

    struct url url;
    struct problem unused;
    const struct engine *engine =
        url_parse(name, &url, &unused) ? fleet_view_find_engine(view, url.text) : NULL;
    if (engine)
        write_summary(engine->url.text, engine, body);
    return engine != NULL;
}

void admin_worker(struct proxy *proxy, struct http_exchange *exchange)
{
    char storage[PATH_BYTES_MAX];
    struct slice name = path_parameter(http_exchange_request(exchange)->target, 1, storage);

    struct fleet_view *view = fleet_view(proxy->router->fleet);
    struct buffer body = {.failed = !view};
    bool found = view && write_named(view, name, &body);
    fleet_view_release(view);

    if (!found) {
        struct problem problem;
        problem_set(&problem, "Worker %.*s not found", SLICE_PRINT(name));
        buffer_append_text(&body, "{\"code\":\"WORKER_NOT_FOUND\",\"error\":");
        json_write_string(&body, slice_of(problem.message));
    }
    buffer_append_byte(&body, '}');
    respond(proxy, exchange, found ? 200 : 404, "application/json", &body);
}

/* All replicas' requests, and those of others that the engine's metrics last showed. */
static uint32_t load_of(const struct target *target)
{
    const struct foreign_load *foreign = &target->foreign;
    bool is_fresh = clock_now_s() < foreign->expires_s;
    return target->load.in_flight + target->peers.in_flight +
           (is_fresh ? foreign->running + foreign->waiting : 0);
}

/* A name holds nothing that JSON would escape. */
static void write_load(const struct target *target, enum role role, struct buffer *body)
{
    (void)role;
    buffer_printf(body, "{\"worker\":\"%s\",\"load\":%u}", target->name, load_of(target));
}

static void write_split_load(const struct target *target, enum role role, struct buffer *body)
{
    buffer_printf(body, "\"%s_%s\":%u", role_names[role], target->name, load_of(target));
}

void admin_loads(struct proxy *proxy, struct http_exchange *exchange)
{
    bool is_split = proxy->router->connector != NULL;
    struct buffer body = {0};
    buffer_append_text(&body, is_split ? "{\"loads\":{" : "{\"workers\":[");
    write_each(proxy, is_split ? write_split_load : write_load, &body, (size_t[ROLE_COUNT]){0});
    buffer_append_text(&body, is_split ? "},\"errors\":[]}" : "]}");
    respond(proxy, exchange, 200, "application/json", &body);
}
