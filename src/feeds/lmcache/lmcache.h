/*
 * Stands in for LMCache's cache controller, so that unmodified workers report their chunks to us.
 *
 *     lmcache.c     the sockets and the tick
 *     protocol.c    what each message does; message.c reads them and reply.c writes the answers
 *     registry.c    the instances, from registration to expiry
 *     claims.c      which instance speaks for which engine
 *     directory.c   the engine that has a given instance id or address
 *     instance.c    one instance's workers and chunks; sync.c follows a worker's full sync
 *     settings.c    --lmcache-instance
 *     mirror.c      passing messages to other replicas, in the form that relay.c gives them
 *     scheme.c      the chunk hash that the options describe
 *
 * All of it runs on the control loop.
 */
#pragma once

#include "control/control.h"

extern const struct control_part lmcache_part;
