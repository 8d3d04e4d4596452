/* The fleet and the running totals, for the status page and `kvroute status`. */
#include "admin/admin.h"

#include "admin/report.h"
#include "admin/tenants.h"
#include "base/clock.h"
#include "base/json.h"
#include "batch/batches.h"
#include "metrics/metrics.h"
#include "placement/feed.h"
#include "placement/judge.h"

#include <math.h>

enum {
    MODELS_SHOWN_MAX = 32
};

static const char *describe_role(unsigned roles)
{
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        if (roles == 1U << role)
            return role_name(role);
    }
    return roles == 0 ? "none" : "both";
}

static const char *describe_health(const struct engine *engine)
{
    if (!engine->healthy)
        return "unhealthy";
    if (engine->asleep)
        return "asleep";
    if (engine->unreachable)
        return "unreachable";
    if (engine->breaker.state != BREAKER_CLOSED)
        return breaker_is_due(&engine->breaker, clock_now_s()) ? "awaiting_trial" : "breaker_open";
    return judge_is_failing(engine, clock_now_s()) ? "failing" : "ready";
}

static void write_feed(const struct feed_state *feed, struct buffer *out)
{
    bool was_heard = feed->heard_s > 0;
    const char *state = feed->live ? "live" : "lost";
    json_add_text(out, "feed", slice_of(was_heard ? state : "none"));
    json_add_number(out, "feed_blocks", was_heard ? (double)feed->blocks : NAN);
    json_add_number(out, "feed_age_s", was_heard ? clock_now_s() - feed->heard_s : NAN);
}

static void write_target(struct router *router, const struct target *target, struct buffer *out)
{
    const struct engine *engine = target->engine;
    buffer_append_byte(out, '{');
    json_add_text(out, "url", slice_of(target->name));
    json_add_text(out, "name", slice_of(fleet_read_naming(engine).name));
    json_add_text(out, "role", slice_of(describe_role(engine->roles)));
    const char *health = describe_health(engine);
    json_add_text(out, "state", slice_of(engine->drained ? "drained" : health));
    json_add_text(out, "health", slice_of(health));
    buffer_printf(out, ",\"drained\":%s", engine->drained ? "true" : "false");
    buffer_append_text(out, ",\"models\":");
    fleet_write_model_names(engine, MODELS_SHOWN_MAX, out);

    uint32_t others = target->peers.in_flight;
    if (target->foreign.expires_s > clock_now_s())
        others += target->foreign.running + target->foreign.waiting;
    json_add_number(out, "in_flight", target->load.in_flight);
    json_add_number(out, "prefilling", target->load.prefilling);
    json_add_number(out, "others_requests", others);

    json_add_number(out, "cache_tokens", target->capacity.tokens);
    json_add_number(out, "gpu_cache_tokens", target_cache_size(target).fast_tokens);
    json_add_text(out, "cache_size_source", slice_of(size_source_name(target->capacity.source)));
    json_add_number(
        out, "cache_held_tokens",
        (double)history_contents(router->placement->history, target_holder(target)).tokens);
    write_feed(&target->feed, out);
    buffer_append_byte(out, '}');
}

static void write_holds(const struct fleet_view *view, struct buffer *out)
{
    const char *opening = "{";
    buffer_append_text(out, ",\"holds\":[");
    for (size_t i = 0; i <= view->pool_count; i++) {
        const struct model *model = fleet_view_pool(view, i)->model;
        for (enum hold_reason reason = HOLD_PLANNED; reason < HOLD_REASON_COUNT; reason++) {
            uint32_t held = traffic_held(&model->traffic, reason);
            if (held == 0)
                continue;
            buffer_append_text(out, opening);
            opening = ",{";
            json_add_text(out, "model", slice_of(model->name));
            json_add_text(out, "reason", slice_of(hold_reason_name(reason)));
            json_add_number(out, "value", held);
            buffer_append_byte(out, '}');
        }
    }
    buffer_append_byte(out, ']');
}

static void write_status(struct router *router, const struct fleet_view *view,
                         const struct tenant_list *tenants, struct buffer *out)
{
    static const struct summary summaries[] = {
        {"in_flight", METRIC_REQUESTS_IN_FLIGHT},
        {"successes", METRIC_REQUESTS},
        {"failures", METRIC_REQUEST_ERRORS},
        {"first_token_s", METRIC_FIRST_TOKEN_SECONDS},
        {"prompt_tokens", METRIC_PROMPT_TOKENS, .keeps_labels = true},
        {"decisions", METRIC_ROUTING_DECISIONS, .keeps_labels = true},
        {"leg_decisions", METRIC_LEG_DECISIONS, .keeps_labels = true},
    };
    json_add_number(out, "uptime_s", clock_now_s() - router->started_s);
    json_add_number(out, "queued", (double)router->scheduler.queued);
    json_add_number(out, "held", (double)router->scheduler.held);
    write_holds(view, out);
    metrics_summarise(summaries, COUNT_OF(summaries), out);
    pthread_rwlock_rdlock(&router->settings_lock);
    tenants_write_status(tenants, out);
    pthread_rwlock_unlock(&router->settings_lock);

    buffer_append_text(out, ",\"batches\":");
    batches_write_progress(router->batches, out);

    buffer_append_text(out, ",\"engines\":[");
    for (size_t i = 0; i < view->everyone.count; i++) {
        buffer_append_text(out, i > 0 ? "," : "");
        write_target(router, view->everyone.targets[i], out);
    }
    buffer_append_text(out, "]}");
}

static void write_policies(const struct router *router, struct buffer *out)
{
    static const char *const names[] = {"policy", "prefill_policy", "decode_policy"};
    for (enum stage stage = STAGE_WHOLE; stage <= STAGE_DECODE; stage++) {
        const struct policy *policy = policy_select(&router->policies, NO_SLICE, stage);
        bool applies = stage == STAGE_WHOLE || router->connector;
        json_add_text(out, names[stage],
                      slice_of(applies ? algorithm_name(policy->algorithm) : NULL));
    }
}

void admin_status(struct proxy *proxy, struct http_exchange *exchange)
{
    const struct router *router = proxy->router;
    struct buffer opening = {0};
    buffer_printf(&opening, "{\"version\":\"" KVROUTE_VERSION "\",\"shutting_down\":%s",
                  router->draining ? "true" : "false");
    write_policies(router, &opening);
    bool follows_cache = router->policies.needs & NEEDS_CACHE;
    bool tracks_cache =
        follows_cache || (router->needs & NEEDS_CACHE) || router->options->explain_misses;
    buffer_printf(&opening, ",\"follows_cache\":%s,\"tracks_cache\":%s",
                  follows_cache ? "true" : "false", tracks_cache ? "true" : "false");
    json_add_number(&opening, "started", router->started_unix_s);
    report_serve(proxy, exchange, "application/json", opening, tenants_list(router->tenants),
                 write_status);
}
