/* Turns what this replica has done since its last batch into the next. */
#pragma once

#include "placement/outbox.h"
#include "replicas/record.h"
#include "replicas/target_map.h"

/* The owner sets the first two fields, initialises the outbox, and zeroes the rest. */
struct sender {
    struct target_map *map;
    uint64_t replica;
    struct outbox outbox;

    bool owes_census;
    bool owes_review; /* Every target is due a check for restarts and for a drained backlog. */
    bool owes_farewell;

    struct buffer placements; /* As taken from the outbox. */
    struct slice untold;      /* The placements that have not been sent yet. */
    struct buffer messages;   /* From LMCache, each after its length. */
    struct changes changes;
    struct branch branches_told[BRANCH_SLOTS];
    struct batch_writer writer;
    struct buffer batch;
};

void sender_free(struct sender *sender);

/* Copies one MessagePack value. */
void sender_add_message(struct sender *sender, struct slice message);
void sender_drop_messages(struct sender *sender);

/* The last batch may not have arrived. Of all that it held, only a restart must not be missed. */
void sender_retell_restarts(struct sender *sender, double since_s);

/* Absent if there is nothing to tell. It lasts until the next call. */
struct slice sender_next_batch(struct sender *sender);
