/*
 * Keeps a stream's connection open through balancers while the stream waits for its first output.
 * The interval is the same for all, so a loop's waiting streams form a queue with one alarm.
 */
#include "proxy/steps.h"

static const double interval_s = 10;

static void set_alarm(struct proxy *proxy)
{
    const struct reply *first = CONTAINER_OF(proxy->silent.next, struct reply, silent);
    alarm_set(proxy->heartbeat, MAX(first->heartbeat_s - loop_now_s(proxy->loop), 0));
}

static void on_alarm(void *owner)
{
    struct proxy *proxy = owner;
    while (!list_is_empty(&proxy->silent)) {
        struct request *request = CONTAINER_OF(proxy->silent.next, struct request, reply.silent);
        if (request->reply.heartbeat_s > loop_now_s(proxy->loop)) {
            set_alarm(proxy);
            return;
        }
        if (wait_refuse_if_futile(request))
            continue;
        const struct attempt *attempt = &request->leg.attempt;
        heartbeat_send(request, attempt->held && attempt->is_events ? &attempt->held->head : NULL,
                       SLICE(": keep-alive\n\n"));
    }
}

/* Without memory for the alarm, streams wait in silence. */
void heartbeat_start(struct request *request)
{
    struct proxy *proxy = request->proxy;
    if (!proxy->heartbeat)
        proxy->heartbeat = alarm_create(proxy->loop, on_alarm, proxy);
    if (!proxy->heartbeat || !list_is_empty(&request->reply.silent))
        return;

    bool is_first = list_is_empty(&proxy->silent);
    request->reply.heartbeat_s = loop_now_s(proxy->loop) + interval_s;
    list_append(&proxy->silent, &request->reply.silent);
    if (is_first)
        set_alarm(proxy);
}

void heartbeat_send(struct request *request, const struct http_head *head, struct slice comment)
{
    list_remove(&request->reply.silent);
    heartbeat_start(request);
    if (request->client.methods)
        relay_comment(request, head, comment);
}
