/* Each of these appends one answer. Workers check every field's type, and refuse any other. */
#pragma once

#include "base/buffer.h"

/* Without a URL, the worker sends no heartbeats. */
void lmcache_reply_registered(struct buffer *out, struct slice heartbeat_url);

/* A reason asks for a full sync; NULL asks for nothing. */
void lmcache_reply_heartbeat(struct buffer *out, const char *sync_reason);

/* A NULL refusal accepts the sync. */
void lmcache_reply_sync_started(struct buffer *out, struct slice sync_id, const char *refusal);

/* With no batch missing, the worker may go back to caching. */
void lmcache_reply_sync_status(struct buffer *out, struct slice sync_id, const uint32_t *missing,
                               size_t missing_count, double progress);

/* All zeros is a miss. */
struct lmcache_peer {
    const char *instance;
    const char *location;
    size_t chunks;
    const char *url;
};

void lmcache_reply_peer(struct buffer *out, const struct lmcache_peer *peer);
void lmcache_reply_error(struct buffer *out, const char *error);
