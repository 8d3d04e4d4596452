/* Turns what this replica has done since its last batch into the next. */
#pragma once

#include "placement/outbox.h"
#include "replicas/record.h"
#include "replicas/target_map.h"

/* Starts as all zeros but for the first two, and with its outbox made. */
struct sender {
    struct target_map *map;
    uint64_t replica;
    struct outbox outbox;

    bool owes_census;
    bool owes_review; /* Of all targets, for restarts and for backlogs that drain by the clock. */
    bool owes_farewell;

    struct buffer placements; /* As taken from the outbox. */
    struct slice untold;      /* The rest of them. */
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
