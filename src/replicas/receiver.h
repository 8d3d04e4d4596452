/* Applies the other replicas' batches to this one's history and load. */
#pragma once

#include "replicas/lanes.h"
#include "replicas/peers.h"
#include "replicas/replicas.h"

/* The owner sets `map`, `replica`, `peers.map` and `lanes.outbox`, and zeroes the rest. */
struct receiver {
    struct target_map *map;
    uint64_t replica;
    struct peers peers;
    struct lanes lanes;

    /* Our own first batch has been read, so the rest of the log is from our own lifetime. */
    bool is_warm;
    double last_written_s; /* Zero before the first batch. */

    replicas_listener *listener;
    void *listener_owner;
    struct batch_reader reader;
};

void receiver_free(struct receiver *receiver);

/* Any bytes at all. `written_s` is when the store took them, on our own clock. */
void receiver_take(struct receiver *receiver, struct slice batch, double written_s);

/* Forgets the load of replicas that have fallen silent. */
void receiver_expire(struct receiver *receiver);

void receiver_deal_lanes(struct receiver *receiver);
