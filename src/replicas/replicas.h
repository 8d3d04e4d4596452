/*
 * Lets replicas of the router act as one, through a log that they share in Valkey or Redis.
 *
 *     requests -> placement/outbox -> sender.c -> store.c ~~ the log ~~ store.c -> receiver.c
 *
 *     replicas.c   when to join and when to send
 *     store.c      the keys and the connection; link.c, address.c, seed.c and log_cursor.c serve it
 *     record.c     the format
 *     target_map.c the fleet's targets, by the names that they have in records
 *     peers.c      the other replicas' load
 *     lanes.c      keeping apart the choices that they make at the same moment
 *     quotas.c     tenants' quotas, which are kept apart from the log
 *
 * All of it runs on the control loop, and a request waits only for its quota. It is not a
 * control_part because it must outlast them: a replica that is draining still has load to tell of.
 */
#pragma once

#include "control/control.h"
#include "wire/unpack.h"

/* Before any request. Leaves `replicas` NULL without --shared-state. Stop it even on failure. */
bool replicas_start(const struct control *control, struct replicas **replicas,
                    struct problem *problem);

/* After the last request. Accepts NULL. */
void replicas_stop(struct replicas *replicas);

/*
 * Call when the engines have been asked once. True means that clients should wait while the log is
 * read, until `ready` is called, which is within --shared-state-timeout.
 */
bool replicas_warm_up(struct replicas *replicas, void (*ready)(void *owner), void *owner);

/* Passes one MessagePack value, a message of LMCache's, to the other replicas' listeners. */
void replicas_relay(struct replicas *replicas, struct slice message);

/* False means that the message, which may be NULL, cannot be read. */
typedef bool replicas_listener(void *owner, const msgpack_object *message);

/* There is one at most, and NULL removes it. */
void replicas_listen(struct replicas *replicas, replicas_listener *listener, void *owner);
