#include "net/dial.h"

#include "base/clock.h"
#include "net/resolver.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>

static const double lookup_poll_s = 0.002;
static const double descriptor_poll_s = 0.02;

struct dial {
    struct loop *loop;
    const struct url *url;
    dial_done *done;
    void *owner;

    struct resolution resolution;
    size_t tried;

    struct stream *stream;
    struct alarm *alarm;
    double deadline_s;

    /* What to report if nothing better happens before the alarm. */
    enum call_failure failure;
    const char *cause;
    bool lacks_descriptor;
};

void dial_cancel(struct dial *dial)
{
    if (!dial)
        return;
    stream_close(dial->stream);
    alarm_destroy(dial->alarm);
    free(dial);
}

static void finish(struct dial *dial, struct stream *stream, enum call_failure failure)
{
    dial_done *done = dial->done;
    void *owner = dial->owner;
    const char *cause = dial->cause;
    dial_cancel(dial);
    done(owner, stream, failure, cause);
}

static void note_error(struct dial *dial, int error)
{
    dial->lacks_descriptor = error == EMFILE || error == ENFILE;
    bool ours = dial->lacks_descriptor || error == ENOMEM || error == ENOBUFS;
    dial->cause = uv_strerror(-error);
    dial->failure = error == ECONNREFUSED ? CALL_FAILURE_REFUSED : CALL_FAILURE_CONNECT;
    if (ours)
        dial->failure = CALL_FAILURE_LOCAL;
}

static void on_writable(void *owner);

/* Returns 0, or the error that stopped it. */
static int begin_connecting(struct dial *dial, union address address)
{
    static const struct stream_events events = {.writable = on_writable};
    static const int enabled = 1;
    static const int keep_alive_idle_s = 30;

    int descriptor = socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (descriptor < 0)
        return errno;
    setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &enabled, sizeof(int));
    setsockopt(descriptor, SOL_SOCKET, SO_KEEPALIVE, &enabled, sizeof(int));
    setsockopt(descriptor, IPPROTO_TCP, TCP_KEEPIDLE, &keep_alive_idle_s, sizeof(int));

    dial->stream = stream_open(dial->loop, descriptor);
    if (!dial->stream)
        return ENOMEM;
    address.four.sin_port = htons(dial->url->port); /* It is in the same place for IPv6. */
    if (connect(descriptor, &address.any, sizeof address) != 0 && errno != EINPROGRESS)
        return errno;

    stream_own(dial->stream, &events, dial);
    stream_want_write(dial->stream, true);
    return 0;
}

static bool has_address_left(const struct dial *dial)
{
    return dial->tried < dial->resolution.count;
}

static void try_next_address(struct dial *dial)
{
    while (has_address_left(dial)) {
        stream_close(dial->stream);
        dial->stream = NULL;

        int error = begin_connecting(dial, dial->resolution.addresses[dial->tried++]);
        note_error(dial, error ? error : ETIMEDOUT);
        if (!error) {
            /* An address that never answers must leave time for the next. */
            double left_s = dial->deadline_s - clock_now_s();
            alarm_set(dial->alarm, has_address_left(dial) ? left_s / 2 : left_s);
            return;
        }
    }
    stream_close(dial->stream);
    dial->stream = NULL;
    alarm_set(dial->alarm, 0);
}

static void look_up(struct dial *dial)
{
    dial->resolution = resolve(dial->url->host);
    if (dial->resolution.fault)
        dial->cause = dial->resolution.fault;

    if (has_address_left(dial))
        try_next_address(dial);
    else
        alarm_set(dial->alarm, lookup_poll_s);
}

/* An idle connection can give up its descriptor, now or once it has been idle for long enough. */
static bool may_get_descriptor(const struct dial *dial)
{
    return dial->lacks_descriptor && !list_is_empty(&dial->loop->idle_streams) &&
           clock_now_s() < dial->deadline_s;
}

static void evict_and_try_again(struct dial *dial)
{
    stream_evict_idle(dial->loop, 1);
    dial->tried = 0;
    try_next_address(dial);
    if (dial->lacks_descriptor)
        alarm_set(dial->alarm, descriptor_poll_s);
}

static void on_alarm(void *owner)
{
    struct dial *dial = owner;
    bool is_pending = dial->resolution.count == 0 && !dial->resolution.fault;
    if (has_address_left(dial))
        try_next_address(dial);
    else if (is_pending && clock_now_s() < dial->deadline_s)
        look_up(dial);
    else if (may_get_descriptor(dial))
        evict_and_try_again(dial);
    else
        finish(dial, NULL, dial->failure);
}

static void succeed(struct dial *dial)
{
    struct stream *stream = dial->stream;
    dial->stream = NULL;
    finish(dial, stream, CALL_FAILURE_NONE);
}

static void shake_hands(void *owner)
{
    struct dial *dial = owner;
    int result = stream_handshake(dial->stream);
    if (result > 0) {
        succeed(dial);
    } else if (result < 0) {
        dial->cause = stream_fault(dial->stream);
        on_alarm(dial);
    }
}

static void begin_handshake(struct dial *dial)
{
    static const struct stream_events events = {.readable = shake_hands};

    const struct url *url = dial->url;
    if (!stream_secure(dial->stream, url->tls_context ? url->tls_context : tls_outgoing(),
                       url->host)) {
        note_error(dial, ENOMEM);
        finish(dial, NULL, dial->failure);
        return;
    }
    dial->failure = CALL_FAILURE_CONNECT;
    dial->cause = "the TLS handshake timed out";
    stream_own(dial->stream, &events, dial);
    stream_want_write(dial->stream, false);
    stream_want_read(dial->stream, true);
    shake_hands(dial);
}

static void on_writable(void *owner)
{
    struct dial *dial = owner;
    int error = 0;
    socklen_t size = sizeof error;
    getsockopt(stream_descriptor(dial->stream), SOL_SOCKET, SO_ERROR, &error, &size);

    if (error) {
        note_error(dial, error);
        on_alarm(dial);
    } else if (dial->url->tls) {
        begin_handshake(dial);
    } else {
        succeed(dial);
    }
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
        .failure = CALL_FAILURE_RESOLVE,
        .cause = "the name lookup timed out",
    };
    if (!dial->alarm) {
        free(dial);
        return NULL;
    }
    look_up(dial);
    return dial;
}
