#include "feeds/events/kv_events.h"

#include "base/log.h"
#include "feeds/events/subscription.h"
#include "metrics/metrics.h"

#include <stdlib.h>

#define HELD_BYTES_MAX (64 * MIB)

enum {
    QUEUE_LENGTH = 64
};

static const double tick_s = 0.1;

struct kv_events {
    const struct control *control;
    struct alarm *tick;
    struct budget held_bytes;

    /* One subscription for each engine of the view, in its order. NULL where memory ran out. */
    struct fleet_view *view;
    struct kv_subscription **subscriptions;

    struct wire_socket *listener;
    bool warned_of_topic;
};

static size_t engine_count(const struct kv_events *events)
{
    return events->view ? events->view->engine_count : 0;
}

static void drop_subscriptions(struct kv_events *events)
{
    for (size_t i = 0; i < engine_count(events); i++) {
        if (events->subscriptions[i])
            kv_subscription_close(events->subscriptions[i]);
    }
    free(events->subscriptions);
    fleet_view_release(events->view);
}

/*
 * Carries over the subscriptions of engines that are still there, and drops the others. Returns
 * whether the fleet has changed.
 */
static bool follow_fleet(struct kv_events *events)
{
    struct fleet_view *view = fleet_view(events->control->fleet);
    struct kv_subscription **kept = NULL;
    if (view && view != events->view)
        kept = calloc(view->engine_count + 1, sizeof(struct kv_subscription *));
    if (!kept) {
        fleet_view_release(view);
        return false;
    }

    /* Both views are in order of URL. */
    for (size_t old = 0, new = 0; old < engine_count(events) && new < view->engine_count;) {
        const struct engine *engine = events->view->engines[old];
        if (engine == view->engines[new]) {
            kept[new] = events->subscriptions[old];
            events->subscriptions[old] = NULL;
        }
        int order = strcmp(engine->url.text, view->engines[new]->url.text);
        old += order <= 0;
        new += order >= 0;
    }
    drop_subscriptions(events);
    events->view = view;
    events->subscriptions = kept;
    return true;
}

static const struct engine *find_rival(const struct kv_events *events,
                                       const struct kv_listing *listing)
{
    for (size_t i = 0; i < engine_count(events); i++) {
        const struct kv_subscription *other = events->subscriptions[i];
        if (other && kv_listings_clash(listing, &other->listing))
            return other->engine;
    }
    return NULL;
}

/* One engine's new listing, or its leaving, can begin or end a clash with any other. */
static void adopt_listings(struct kv_events *events, bool fleet_has_changed)
{
    bool has_news = fleet_has_changed;
    for (size_t i = 0; i < engine_count(events); i++)
        has_news |= events->subscriptions[i] && events->subscriptions[i]->has_new_answer;

    for (size_t i = 0; has_news && i < engine_count(events); i++) {
        struct kv_subscription *subscription = events->subscriptions[i];
        if (!subscription || subscription->answer_hash == 0)
            continue;
        subscription->has_new_answer = false;
        kv_subscription_adopt_listing(subscription, find_rival(events, &subscription->listing));
    }
}

static void on_tick(void *owner)
{
    struct kv_events *events = owner;
    adopt_listings(events, follow_fleet(events));
    for (size_t i = 0; i < engine_count(events); i++) {
        if (!events->subscriptions[i])
            events->subscriptions[i] = kv_subscription_open(
                events->control, events->view->engines[i], &events->held_bytes);
        if (events->subscriptions[i])
            kv_subscription_tend(events->subscriptions[i]);
    }
    alarm_set(events->tick, tick_s);
}

/* NULL unless one engine fits the topic better than every other. */
static struct kv_subscription *find_publisher(const struct kv_events *events, struct slice topic)
{
    struct kv_subscription *best = NULL;
    enum topic_fit best_fit = TOPIC_FIT_NONE;
    for (size_t i = 0; i < engine_count(events); i++) {
        struct kv_subscription *subscription = events->subscriptions[i];
        enum topic_fit fit =
            subscription ? kv_subscription_fit(subscription, topic) : TOPIC_FIT_NONE;
        if (fit >= best_fit) {
            best = fit > best_fit ? subscription : NULL;
            best_fit = fit;
        }
    }
    return best;
}

static void on_message(void *owner, const struct wire_message *message)
{
    struct kv_events *events = owner;
    metrics_count(METRIC_FEED_MESSAGES, LABELS(kv_events_label));

    struct kv_subscription *subscription = find_publisher(events, message->frames[0]);
    if (subscription) {
        kv_subscription_receive(subscription, message);
        return;
    }
    if (!events->warned_of_topic)
        log_warning("KV events under the topic '%.*s' belong to no one engine; publish under "
                    "kv@HOST:PORT@MODEL with the host and port of its URL, or set --kv-event-topic",
                    SLICE_PRINT(slice_first(message->frames[0], 200)));
    events->warned_of_topic = true;
    kv_events_count_dropped("unknown_topic", 1);
}

static bool start_listener(struct kv_events *events, const char *endpoint, struct problem *problem)
{
    struct wire_plan plan = {
        .type = ZMQ_SUB,
        .frame_bytes_max = KV_FRAME_BYTES_MAX,
        .queue_length = QUEUE_LENGTH,
        .owner = events,
        .received = on_message,
    };
    struct problem cause = {"out of memory"};
    events->listener = wire_open(events->control->loop, &plan, &cause);
    if (!events->listener || !wire_subscribe(events->listener, SLICE("")) ||
        !wire_bind(events->listener, endpoint, &cause))
        return problem_set(problem, "--kv-event-bind: %s", cause.message);
    log_info("taking KV events on %s", wire_endpoint(events->listener));
    return true;
}

/* Not an error, since the engine may be added later. */
static void warn_of_strangers(const struct kv_events *events)
{
    const struct strings *sources = &events->control->options->event_sources;
    for (size_t i = 0; i < sources->count; i++) {
        struct slice endpoints = slice_of(sources->items[i]);
        struct slice url = slice_cut(&endpoints, '=');
        bool known = false;
        for (size_t j = 0; j < engine_count(events) && !known; j++)
            known = events->subscriptions[j] &&
                    events->subscriptions[j]->source.endpoints.data == endpoints.data;
        if (!known)
            log_warning("--kv-event-source names %.*s, which is not among the engines now",
                        SLICE_PRINT(url));
    }
}

static void stop(void *state)
{
    struct kv_events *events = state;
    wire_close(events->listener);
    alarm_destroy(events->tick);
    drop_subscriptions(events);
    free(events);
}

static bool start(const struct control *control, void **state, struct problem *problem)
{
    const struct options *options = control->options;
    if (!kv_sources_given(options))
        return true;

    struct kv_events *events = calloc(1, sizeof *events);
    if (events)
        events->tick = alarm_create(control->loop, on_tick, events);
    if (!events || !events->tick) {
        free(events);
        return problem_set(problem, "out of memory");
    }
    events->control = control;
    events->held_bytes.limit = HELD_BYTES_MAX;

    if (options->event_bind && !start_listener(events, options->event_bind, problem)) {
        stop(events);
        return false;
    }
    on_tick(events);
    warn_of_strangers(events);
    *state = events;
    return true;
}

const struct control_part kv_events_part = {start, stop, kv_sources_check};
