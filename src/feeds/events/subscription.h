/* The events of one engine: a stream for each rank, and the sockets that we dial for them. */
#pragma once

#include "feeds/events/listing.h"
#include "feeds/events/sources.h"
#include "feeds/events/stream.h"

struct kv_subscription {
    const struct control *control;
    struct budget *held_bytes;
    struct engine *engine;
    struct kv_source source;
    struct list ranks;
    uint32_t dialled_count; /* Zero if the engine must connect to us. */
    bool warned;

    /* Under --kv-events, the source comes from the engine's listing, unless a flag gives it. */
    bool is_listed;
    struct kv_listing listing;
    uint64_t answer_hash; /* Zero until the first question has ended. */
    bool has_new_answer;
    uint64_t asked_identity;
    double asked_s;
    char *listed_endpoints; /* The source borrows these two. */
    char *listed_replay_endpoints;
    uint64_t logged_obstacle; /* The hash of the last reason given for following nothing. */
};

/* Retains the engine. Nothing is dialled until it is tended. NULL means out of memory. */
struct kv_subscription *kv_subscription_open(const struct control *control, struct engine *engine,
                                             struct budget *held_bytes);
void kv_subscription_close(struct kv_subscription *subscription);

/* Opens the sockets that are missing, and tends the streams. */
void kv_subscription_tend(struct kv_subscription *subscription);

/* Follows the engine's listing from now on. `rival` is an engine whose listing clashes, or NULL. */
void kv_subscription_adopt_listing(struct kv_subscription *subscription,
                                   const struct engine *rival);

/* How well a topic on the shared socket names this engine. Later values are better. */
enum topic_fit {
    TOPIC_FIT_NONE,
    TOPIC_FIT_HOST,
    TOPIC_FIT_ADDRESS,
    TOPIC_FIT_CONFIGURED,
};

enum topic_fit kv_subscription_fit(const struct kv_subscription *subscription, struct slice topic);

/* Takes a message from the shared socket, whose topic fits. */
void kv_subscription_receive(struct kv_subscription *subscription,
                             const struct wire_message *message);
