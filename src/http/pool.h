/* One loop's idle connections to servers. */
#pragma once

#include "base/url.h"
#include "net/stream.h"

enum {
    HTTP_POOL_BUCKETS = 1024
};

struct http_pool {
    struct loop *loop;
    double idle_timeout_s;
    struct list buckets[HTTP_POOL_BUCKETS];
};

void http_pool_init(struct http_pool *pool, struct loop *loop, double idle_timeout_s);

/* The connection used last, so that spare ones age out; or NULL. */
struct stream *http_pool_take(struct http_pool *pool, const struct url *url);
void http_pool_give(struct http_pool *pool, const struct url *url, struct stream *stream);
void http_pool_empty(struct http_pool *pool);
