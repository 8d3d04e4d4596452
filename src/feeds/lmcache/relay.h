/*
 * A worker's message as one replica passes it to the others: only the fields that we read, in
 * about a quarter of the bytes.
 *
 *     [kind, instance, rank, ip, peer URL, tier, sync id, batch, takes commands, [item, ...]]
 *
 * The items of a sync batch are keys. Each operation is a key and then a note; see message.h.
 */
#pragma once

#include "base/buffer.h"
#include "feeds/lmcache/message.h"

/* Whether it changes what a controller knows, rather than only asking. */
bool lmcache_is_relayed(enum lmcache_kind kind);

void lmcache_relay_write(const struct lmcache_message *message, struct buffer *out);

/* Checks all of it. The message borrows `value`. */
bool lmcache_relay_read(const msgpack_object *value, struct lmcache_message *message);
