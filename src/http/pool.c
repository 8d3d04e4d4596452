#include "http/pool.h"

#include <stdlib.h>

struct idle {
    struct list link;
    uint64_t origin;
    struct stream *stream;
};

static struct stream *remove_idle(struct idle *idle)
{
    struct stream *stream = idle->stream;
    stream_set_idle(stream, false);
    list_remove(&idle->link);
    free(idle);
    return stream;
}

static void discard(void *idle)
{
    stream_close(remove_idle(idle));
}

void http_pool_init(struct http_pool *pool, struct loop *loop, double idle_timeout_s)
{
    pool->loop = loop;
    pool->idle_timeout_s = idle_timeout_s;
    for (size_t i = 0; i < HTTP_POOL_BUCKETS; i++)
        list_init(&pool->buckets[i]);
}

struct stream *http_pool_take(struct http_pool *pool, const struct url *url)
{
    LIST_EACH (link, &pool->buckets[url->origin % HTTP_POOL_BUCKETS]) {
        struct idle *idle = CONTAINER_OF(link, struct idle, link);
        if (idle->origin == url->origin)
            return remove_idle(idle);
    }
    return NULL;
}

void http_pool_give(struct http_pool *pool, const struct url *url, struct stream *stream)
{
    /* Whatever an idle connection has to read, a close or stray bytes, ends its use. */
    static const struct stream_events events = {
        .readable = discard, .expired = discard, .evicted = discard};

    struct idle *idle = pool->idle_timeout_s > 0 ? malloc(sizeof *idle) : NULL;
    if (!idle) {
        stream_close(stream);
        return;
    }
    *idle = (struct idle){.origin = url->origin, .stream = stream};
    list_append(pool->buckets[url->origin % HTTP_POOL_BUCKETS].next, &idle->link);
    stream_own(stream, &events, idle);
    stream_set_idle(stream, true);
    stream_set_deadline(stream, pool->idle_timeout_s);
}

void http_pool_empty(struct http_pool *pool)
{
    for (size_t i = 0; i < HTTP_POOL_BUCKETS; i++) {
        LIST_EACH (link, &pool->buckets[i])
            discard(CONTAINER_OF(link, struct idle, link));
    }
}
