/*
 * The two keys that replicas keep in the store, and the connection that is made again whenever it
 * fails:
 *
 *     PREFIX:seed   a string; see seed.h
 *     PREFIX:log    a stream of batches, which every replica appends to and reads, in one order
 */
#pragma once

#include "control/control.h"
#include "replicas/address.h"

struct store_events {
    /* A batch may be appended: after each one is confirmed, and when a connection `is_new`. */
    void (*ready)(void *owner, bool is_new);

    /* Ours too. `written_s` is on our own clock. `batch` is absent if the entry holds none. */
    void (*read)(void *owner, struct slice batch, double written_s);

    /* All has been read that came before this connection's first batch. */
    void (*caught_up)(void *owner);

    void (*lost)(void *owner);
};

struct store;

/* Does not connect yet. NULL means that `problem` is set. */
struct store *store_create(const struct control *control, const struct store_events *events,
                           void *owner, struct problem *problem);
void store_destroy(struct store *store); /* Accepts NULL. */

const struct store_address *store_address(const struct store *store);

void store_connect(struct store *store);

bool store_is_connected(const struct store *store);

/* Whether it is connected, and has confirmed every batch. */
bool store_is_ready(const struct store *store);

/* Only while connected. */
void store_append(struct store *store, struct slice batch);

/* Only while connected, and every so often: checks the seed, and trims the log by age. */
void store_tend(struct store *store);
