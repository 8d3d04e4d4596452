#include "http/dial.h"

#include "base/clock.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>

struct dial {
    struct loop *loop;
    const struct url *url;
    dial_done *done; /* NULL once cancelled. */
    void *owner;

    uv_getaddrinfo_t lookup;
    bool resolving;
    struct addrinfo *addresses;
    const struct addrinfo *next;

    struct stream *stream;
    struct alarm *alarm;
    double deadline_s;

    /* What to report if nothing better happens before the alarm. */
    enum http_failure failure;
    const char *cause;
};

static void free_dial(struct dial *dial)
{
    if (dial->addresses)
        freeaddrinfo(dial->addresses);
    free(dial);
}

void dial_cancel(struct dial *dial)
{
    if (!dial)
        return;
    stream_close(dial->stream);
    alarm_destroy(dial->alarm);
    dial->done = NULL;

    /* A lookup cannot be stopped once it has begun, so its callback does the freeing. */
    if (dial->resolving)
        uv_cancel((uv_req_t *)&dial->lookup);
    else
        free_dial(dial);
}

static void finish(struct dial *dial, struct stream *stream, enum http_failure failure)
{
    dial_done *done = dial->done;
    void *owner = dial->owner;
    const char *cause = dial->cause;
    dial_cancel(dial);
    done(owner, stream, failure, cause);
}

static void note_error(struct dial *dial, int error)
{
    bool ours = error == EMFILE || error == ENFILE || error == ENOMEM || error == ENOBUFS;
    dial->cause = uv_strerror(-error);
    dial->failure = error == ECONNREFUSED ? HTTP_FAILURE_REFUSED : HTTP_FAILURE_CONNECT;
    if (ours)
        dial->failure = HTTP_FAILURE_LOCAL;
}

static void on_writable(void *owner);

/* Returns 0, or the error that stopped it. */
static int begin_connecting(struct dial *dial, const struct addrinfo *address)
{
    static const struct stream_events events = {.writable = on_writable};
    static const int enabled = 1;
    static const int keep_alive_idle_s = 30;

    int descriptor = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (descriptor < 0)
        return errno;
    setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &enabled, sizeof(int));
    setsockopt(descriptor, SOL_SOCKET, SO_KEEPALIVE, &enabled, sizeof(int));
    setsockopt(descriptor, IPPROTO_TCP, TCP_KEEPIDLE, &keep_alive_idle_s, sizeof(int));

    dial->stream = stream_open(dial->loop, descriptor);
    if (!dial->stream)
        return ENOMEM;
    if (connect(descriptor, address->ai_addr, address->ai_addrlen) != 0 && errno != EINPROGRESS)
        return errno;

    stream_own(dial->stream, &events, dial);
    stream_want_write(dial->stream, true);
    return 0;
}

static void try_next_address(struct dial *dial)
{
    while (dial->next) {
        const struct addrinfo *address = dial->next;
        dial->next = address->ai_next;
        stream_close(dial->stream);
        dial->stream = NULL;

        int error = begin_connecting(dial, address);
        note_error(dial, error ? error : ETIMEDOUT);
        if (!error) {
            /* An address that never answers must leave time for the next. */
            double left_s = dial->deadline_s - clock_now_s();
            alarm_set(dial->alarm, dial->next ? left_s / 2 : left_s);
            return;
        }
    }
    stream_close(dial->stream);
    dial->stream = NULL;
    alarm_set(dial->alarm, 0);
}

static void on_alarm(void *owner)
{
    struct dial *dial = owner;
    if (dial->next)
        try_next_address(dial);
    else
        finish(dial, NULL, dial->failure);
}

static void on_writable(void *owner)
{
    struct dial *dial = owner;
    struct stream *stream = dial->stream;
    int error = 0;
    socklen_t size = sizeof error;
    getsockopt(stream_descriptor(stream), SOL_SOCKET, SO_ERROR, &error, &size);

    if (error) {
        note_error(dial, error);
        on_alarm(dial);
    } else {
        dial->stream = NULL;
        finish(dial, stream, HTTP_FAILURE_NONE);
    }
}

static void on_resolved(uv_getaddrinfo_t *lookup, int status, struct addrinfo *addresses)
{
    struct dial *dial = CONTAINER_OF(lookup, struct dial, lookup);
    dial->resolving = false;
    dial->next = dial->addresses = addresses;

    if (!dial->done) {
        free_dial(dial);
    } else if (status < 0) {
        dial->cause = uv_strerror(status);
        finish(dial, NULL, HTTP_FAILURE_RESOLVE);
    } else {
        try_next_address(dial);
    }
}

static bool resolve(struct dial *dial)
{
    char service[8];
    snprintf(service, sizeof service, "%u", dial->url->port);

    /* An address needs no lookup, so this call does not block. */
    struct addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
    if (getaddrinfo(dial->url->host, service, &hints, &dial->addresses) == 0) {
        dial->next = dial->addresses;
        try_next_address(dial);
        return true;
    }

    hints.ai_flags = 0;
    dial->resolving = uv_getaddrinfo(&dial->loop->uv, &dial->lookup, on_resolved, dial->url->host,
                                     service, &hints) == 0;
    return dial->resolving;
}

struct dial *dial_start(struct loop *loop, const struct url *url, double timeout_s, dial_done *done,
                        void *owner)
{
    struct dial *dial = malloc(sizeof *dial);
    if (!dial)
        return NULL;
    *dial = (struct dial){
        .loop = loop,
        .url = url,
        .done = done,
        .owner = owner,
        .alarm = alarm_create(loop, on_alarm, dial),
        .deadline_s = clock_now_s() + timeout_s,
        .failure = HTTP_FAILURE_RESOLVE,
        .cause = "the name lookup timed out",
    };
    if (dial->alarm)
        alarm_set(dial->alarm, timeout_s);
    if (!dial->alarm || !resolve(dial)) {
        dial_cancel(dial);
        return NULL;
    }
    return dial;
}
