/* Where the flags say that each engine's events are to be found. */
#pragma once

#include "base/url.h"
#include "config/options.h"

enum {
    KV_RANKS_MAX = 256
};

/* Whether any flag asks for KV events. */
bool kv_sources_given(const struct options *options);

/* Fails on a bad value, or on flags that do not go together. The rest assume that it passed. */
bool kv_sources_check(const struct options *options, struct problem *problem);

/* What the flags list for one engine: items between commas, one for each rank. Borrowed. */
struct kv_source {
    struct slice endpoints;
    struct slice replay_endpoints;
    struct slice topics;
};

struct kv_source kv_source_of(const struct options *options, const struct url *engine);

/* Zero for a list that is absent. */
uint32_t kv_list_count(struct slice list);

/* Absent if the list is shorter. */
struct slice kv_list_item(struct slice list, uint32_t rank);

struct kv_endpoint {
    char text[300]; /* Empty if there is none. */
};

/* From `list` if there is one, else from `port` on the engine's host, if that is not zero. */
struct kv_endpoint kv_endpoint_of(struct slice list, int64_t port, const struct url *engine,
                                  uint32_t rank);
