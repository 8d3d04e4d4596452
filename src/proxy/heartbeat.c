/*
 * Keeps a stream's connection open through balancers while the stream waits for its first output.
 * The interval is the same for all, so a loop's waiting streams form a queue with one alarm.
 */
#include "proxy/request.h"

static const double interval_s = 10;

static void set_alarm(struct proxy *proxy)
{
    const struct relay *first = CONTAINER_OF(proxy->silent.next, struct relay, silent);
    alarm_set(proxy->heartbeat, MAX(first->heartbeat_s - loop_now_s(proxy->loop), 0));
}

static void on_alarm(void *owner)
{
    struct proxy *proxy = owner;
    while (!list_is_empty(&proxy->silent)) {
        struct request *request = CONTAINER_OF(proxy->silent.next, struct request, relay.silent);
        if (request->relay.heartbeat_s > loop_now_s(proxy->loop)) {
            set_alarm(proxy);
            return;
        }
        const struct leg *leg = &request->leg;
        heartbeat_send(request, leg->held && leg->is_events ? &leg->held->head : NULL,
                       SLICE(": keep-alive\n\n"));
    }
}

/* Without memory for the alarm, streams wait in silence. */
void heartbeat_start(struct request *request)
{
    struct proxy *proxy = request->proxy;
    if (!proxy->heartbeat)
        proxy->heartbeat = alarm_create(proxy->loop, on_alarm, proxy);
    if (!proxy->heartbeat || !list_is_empty(&request->relay.silent))
        return;

    bool is_first = list_is_empty(&proxy->silent);
    request->relay.heartbeat_s = loop_now_s(proxy->loop) + interval_s;
    list_append(&proxy->silent, &request->relay.silent);
    if (is_first)
        set_alarm(proxy);
}

void heartbeat_stop(struct request *request)
{
    list_remove(&request->relay.silent);
}

void heartbeat_send(struct request *request, const struct http_head *head, struct slice comment)
{
    heartbeat_stop(request);
    heartbeat_start(request);
    if (request->exchange)
        relay_comment(request, head, comment);
}
