/* What each message does. Its tag alone decides, since generations use different sockets. */
#pragma once

#include "feeds/lmcache/mirror.h"
#include "feeds/lmcache/registry.h"

struct lmcache_controller {
    struct lmcache_registry registry;

    /* Where workers are told to send heartbeats. With no host, our address that faces each. */
    struct slice heartbeat_host;
    uint16_t heartbeat_port;

    struct lmcache_early_batches early;
    bool warned_of_malformed;
};

/* `reply` is NULL if the sender expects none. Otherwise exactly one is appended, whatever came. */
void lmcache_receive(struct lmcache_controller *controller, struct slice bytes,
                     struct buffer *reply);

/* A replicas_listener, whose owner is the controller. */
bool lmcache_receive_relayed(void *controller, const msgpack_object *value);

/* Appends HOST:PORT, with brackets around an IPv6 address. */
void lmcache_write_authority(struct buffer *out, struct slice host, uint16_t port);
