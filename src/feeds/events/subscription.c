#include "feeds/events/subscription.h"

#include "base/clock.h"
#include "base/log.h"
#include "metrics/metrics.h"
#include "monitor/monitor.h"

#include <stdlib.h>

/* Short, because a publisher queues far more for us than it would be wise to queue here. */
enum {
    QUEUE_LENGTH = 64
};

/* An engine is asked for its listing again soon after a restart or a failure, and otherwise seldom.
 */
static const double listing_pause_s = 1;
static const double listing_lifetime_s = 60;

struct rank {
    struct list link;
    struct kv_subscription *subscription;
    uint32_t number;
    struct kv_stream *stream;
    struct wire_socket *socket;
};

static struct rank *rank_at(struct list *link)
{
    return CONTAINER_OF(link, struct rank, link);
}

static bool first_warning(struct kv_subscription *subscription)
{
    bool first = !subscription->warned;
    subscription->warned = true;
    return first;
}

/* Each rank reports its own clearing, so the others keep their blocks under the new identity. */
static void on_cleared(void *owner)
{
    struct kv_subscription *subscription = owner;
    engine_restarted(subscription->engine);
    LIST_EACH (link, &subscription->ranks)
        kv_stream_rebind(rank_at(link)->stream);
}

/* NULL means out of memory. */
static struct rank *claim_rank(struct kv_subscription *subscription, uint32_t number)
{
    LIST_EACH (link, &subscription->ranks) {
        if (rank_at(link)->number == number)
            return rank_at(link);
    }

    struct kv_endpoint replay = kv_endpoint_of(subscription->source.replay_endpoints,
                                               subscription->control->options->event_replay_port,
                                               &subscription->engine->url, number);
    struct kv_stream_plan plan = {
        .control = subscription->control,
        .engine = subscription->engine,
        .rank = number,
        .replay_endpoint = replay.text,
        .held_bytes = subscription->held_bytes,
        .cleared = on_cleared,
        .owner = subscription,
    };
    struct kv_stream *stream = kv_stream_open(&plan);
    struct rank *rank = stream ? malloc(sizeof *rank) : NULL;
    if (!rank) {
        kv_stream_close(stream);
        return NULL;
    }
    *rank = (struct rank){.subscription = subscription, .number = number, .stream = stream};
    list_append(&subscription->ranks, &rank->link);
    return rank;
}

/* On success the caller frees the batch. */
static bool read_live(const struct wire_message *message, struct kv_batch *batch)
{
    uint64_t sequence;
    struct slice payload;
    if (!kv_frames_read(message, &sequence, &payload) || sequence == SEQUENCE_END) {
        kv_events_count_dropped("malformed", 1);
        return false;
    }
    kv_batch_read(batch, sequence, payload);
    return true;
}

static void on_message(void *owner, const struct wire_message *message)
{
    struct rank *rank = owner;
    struct slice topics = rank->subscription->source.topics;
    struct slice topic = kv_list_item(topics, kv_list_count(topics) > 1 ? rank->number : 0);
    struct kv_batch batch;
    metrics_count(METRIC_FEED_MESSAGES, LABELS(kv_events_label));

    /* ZeroMQ could filter by topic, but then a wrong one would look like an idle engine. */
    if (topic.data && !slice_equal(topic, message->frames[0])) {
        if (first_warning(rank->subscription))
            log_warning("%s publishes KV events under another topic than --kv-event-topic says",
                        rank->subscription->engine->url.text);
        kv_events_count_dropped("unknown_topic", 1);
    } else if (read_live(message, &batch)) {
        kv_stream_receive(rank->stream, &batch);
        kv_batch_free(&batch);
    }
}

static void hang_up(struct rank *rank)
{
    wire_close(rank->socket);
    rank->socket = NULL;
}

static void on_link_changed(void *owner, bool connected)
{
    struct rank *rank = owner;

    /* The socket may still hold the old process's messages, so the next process gets a new one. */
    if (!connected)
        hang_up(rank);
    kv_stream_link(rank->stream, connected);
}

static void dial(struct rank *rank)
{
    struct kv_subscription *subscription = rank->subscription;
    const struct url *url = &subscription->engine->url;
    struct kv_endpoint endpoint =
        kv_endpoint_of(subscription->source.endpoints, subscription->control->options->event_port,
                       url, rank->number);
    struct wire_plan plan = {
        .type = ZMQ_SUB,
        .frame_bytes_max = KV_FRAME_BYTES_MAX,
        .queue_length = QUEUE_LENGTH,
        .owner = rank,
        .received = on_message,
        .link_changed = on_link_changed,
    };

    struct problem problem = {"out of memory"};
    rank->socket = wire_open(subscription->control->loop, &plan, &problem);
    if (rank->socket && wire_subscribe(rank->socket, SLICE("")) &&
        wire_connect(rank->socket, endpoint.text, &problem))
        return;
    if (first_warning(subscription))
        log_warning("no KV events from %s: %s", url->text, problem.message);
    hang_up(rank);
}

static void close_ranks(struct kv_subscription *subscription)
{
    LIST_EACH (link, &subscription->ranks) {
        hang_up(rank_at(link));
        kv_stream_close(rank_at(link)->stream);
        free(rank_at(link));
    }
    list_init(&subscription->ranks);
    subscription->dialled_count = 0;
}

static void log_obstacle(struct kv_subscription *subscription, const struct engine *rival)
{
    struct problem obstacle = subscription->listing.obstacle;
    if (rival)
        problem_set(&obstacle, "%s lists the same endpoint; give each its own port",
                    rival->url.text);

    uint64_t hash = hash_bytes(slice_of(obstacle.message), 0);
    if (hash != subscription->logged_obstacle)
        log_warning("--kv-events cannot follow %s: %s", subscription->engine->url.text,
                    obstacle.message);
    subscription->logged_obstacle = hash;
}

void kv_subscription_adopt_listing(struct kv_subscription *subscription, const struct engine *rival)
{
    const struct kv_listing *listing = &subscription->listing;
    struct kv_source *source = &subscription->source;
    struct slice endpoints = rival ? SLICE("") : buffer_slice(&listing->endpoints);
    struct slice replay_endpoints = buffer_slice(&listing->replay_endpoints);
    if (endpoints.length > 0 && slice_equal(endpoints, source->endpoints) &&
        slice_equal(replay_endpoints, source->replay_endpoints))
        return;

    close_ranks(subscription);
    free(subscription->listed_endpoints);
    free(subscription->listed_replay_endpoints);
    subscription->listed_endpoints = endpoints.length > 0 ? slice_duplicate(endpoints) : NULL;
    subscription->listed_replay_endpoints = slice_duplicate(replay_endpoints);
    source->endpoints = slice_of(subscription->listed_endpoints);
    source->replay_endpoints = slice_of(subscription->listed_replay_endpoints);

    if (endpoints.length == 0) {
        log_obstacle(subscription, rival);
        return;
    }
    subscription->logged_obstacle = 0;
    log_info("following the KV events of %s at %.*s", subscription->engine->url.text,
             SLICE_PRINT(endpoints));
}

static void on_listing_answered(void *owner)
{
    struct kv_subscription *subscription = owner;
    const struct kv_listing *listing = &subscription->listing;
    struct slice detail = listing->endpoints.length > 0 ? buffer_slice(&listing->replay_endpoints)
                                                        : slice_of(listing->obstacle.message);
    uint64_t hash = hash_bytes(buffer_slice(&listing->endpoints), hash_bytes(detail, 0)) | 1;
    subscription->has_new_answer |= hash != subscription->answer_hash;
    subscription->answer_hash = hash;
}

/* A new process may publish on other ports, since vLLM can let the system choose them. */
static void refresh_listing(struct kv_subscription *subscription)
{
    struct engine *engine = subscription->engine;
    uint64_t identity = engine_target(engine, 0)->identity;
    bool is_stale = subscription->listing.has_failed || identity != subscription->asked_identity;
    double due_s = subscription->asked_s + (is_stale ? listing_pause_s : listing_lifetime_s);
    if (subscription->listing.fetch || !engine->healthy || engine->unreachable ||
        clock_now_s() < due_s)
        return;

    const struct control *control = subscription->control;
    subscription->asked_s = clock_now_s();
    if (kv_listing_ask(&subscription->listing, &control->monitor->pool, control->options))
        subscription->asked_identity = identity;
}

/* An engine that runs only some ranks of a deployment lists no endpoint for the others. */
static bool lacks_rank(const struct kv_subscription *subscription, uint32_t number)
{
    return subscription->is_listed &&
           kv_list_item(subscription->source.endpoints, number).length == 0;
}

void kv_subscription_tend(struct kv_subscription *subscription)
{
    if (subscription->is_listed)
        refresh_listing(subscription);

    uint32_t wanted = kv_list_count(subscription->source.endpoints);
    if (wanted == 0 && subscription->control->options->event_port)
        wanted = engine_rank_count(subscription->engine);
    while (subscription->dialled_count < wanted &&
           (lacks_rank(subscription, subscription->dialled_count) ||
            claim_rank(subscription, subscription->dialled_count)))
        subscription->dialled_count++;

    LIST_EACH (link, &subscription->ranks) {
        struct rank *rank = rank_at(link);
        if (rank->number < subscription->dialled_count && !rank->socket)
            dial(rank);
        kv_stream_tend(rank->stream);
    }
}

/* KV_RANKS_MAX if it is not listed. */
static uint32_t position_of(struct slice topics, struct slice topic)
{
    for (uint32_t position = 0; topics.data; position++) {
        if (slice_equal(slice_cut(&topics, ','), topic))
            return position;
    }
    return KV_RANKS_MAX;
}

enum topic_fit kv_subscription_fit(const struct kv_subscription *subscription, struct slice topic)
{
    if (subscription->dialled_count > 0)
        return TOPIC_FIT_NONE;
    if (position_of(subscription->source.topics, topic) < KV_RANKS_MAX)
        return TOPIC_FIT_CONFIGURED;
    if (subscription->source.topics.data || !slice_skip(&topic, "kv@"))
        return TOPIC_FIT_NONE;

    const struct url *url = &subscription->engine->url;
    struct slice address = slice_cut(&topic, '@');
    if (slice_is(address, url->host))
        return TOPIC_FIT_HOST;

    /* A template such as $(POD_IP):8000 leaves an IPv6 address without its brackets. */
    uint64_t port;
    bool bracketed = slice_skip(&address, "[");
    bool fits = slice_skip(&address, url->host) && slice_skip(&address, bracketed ? "]:" : ":") &&
                slice_to_unsigned(address, &port) && port == url->port;
    return fits ? TOPIC_FIT_ADDRESS : TOPIC_FIT_NONE;
}

void kv_subscription_receive(struct kv_subscription *subscription,
                             const struct wire_message *message)
{
    struct kv_batch batch;
    if (!read_live(message, &batch))
        return;

    /* A payload that cannot be read names no rank, but an engine with one leaves no doubt. */
    struct list *ranks = &subscription->ranks;
    uint64_t number = batch.rank;
    if (kv_list_count(subscription->source.topics) > 1)
        number = position_of(subscription->source.topics, message->frames[0]);
    else if (!batch.events && !list_is_empty(ranks) && ranks->next == ranks->previous)
        number = rank_at(ranks->next)->number;
    else if (!batch.events)
        number = KV_RANKS_MAX;

    struct rank *rank = number < KV_RANKS_MAX ? claim_rank(subscription, (uint32_t)number) : NULL;
    if (rank)
        kv_stream_receive(rank->stream, &batch);
    else
        kv_events_count_dropped("malformed", 1);
    kv_batch_free(&batch);
}

struct kv_subscription *kv_subscription_open(const struct control *control, struct engine *engine,
                                             struct budget *held_bytes)
{
    struct kv_subscription *subscription = malloc(sizeof *subscription);
    if (!subscription)
        return NULL;
    *subscription = (struct kv_subscription){
        .control = control,
        .held_bytes = held_bytes,
        .engine = engine_retain(engine),
        .source = kv_source_of(control->options, &engine->url),
        .listing = {engine, on_listing_answered, subscription},
    };
    subscription->is_listed =
        control->options->finds_events && !subscription->source.endpoints.data;
    list_init(&subscription->ranks);
    return subscription;
}

void kv_subscription_close(struct kv_subscription *subscription)
{
    close_ranks(subscription);
    kv_listing_free(&subscription->listing);
    free(subscription->listed_endpoints);
    free(subscription->listed_replay_endpoints);
    engine_release(subscription->engine);
    free(subscription);
}
