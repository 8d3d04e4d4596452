#include "net/stream.h"

#include "base/invariant.h"
#include "net/tls.h"

#include <errno.h>
#include <linux/sockios.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

/* On a busy turn of the loop, a write waits for no more than this many others. */
enum {
    DEFERRALS_MAX = 32
};

/* A request is likely to be on its way to a connection that was opened or used only just now. */
static const double idle_s_min = 1;

static _Atomic size_t open_streams;

struct security {
    struct tls tls;
    struct alarm *reminder; /* Stands in for the poll, which cannot see into OpenSSL's buffer. */
    bool is_finishing;      /* The closing alert is waiting for room. */
};

struct stream {
    uv_poll_t poll;
    struct alarm *deadline;
    struct task write;
    struct list idle_link;
    double idle_since_s;
    const struct stream_events *events;
    void *owner;
    struct security *security; /* NULL if plain. */
    int descriptor;
    int wanted; /* The events that the owner waits for. */
    int polled; /* The events that the socket is polled for, which can differ under TLS. */
};

static void on_poll(uv_poll_t *poll, int status, int ready);

static struct loop *loop_of(const struct stream *stream)
{
    return CONTAINER_OF(stream->poll.loop, struct loop, uv);
}

static void poll_for(struct stream *stream, int events)
{
    if (events != stream->polled) {
        stream->polled = events;
        uv_poll_start(&stream->poll, events, on_poll);
    }
}

/* Follows whatever may have changed what TLS is waiting for. */
static void poll_for_tls(struct stream *stream)
{
    const struct security *security = stream->security;
    bool reading = stream->wanted & UV_READABLE;

    int events = security->is_finishing ? UV_WRITABLE : 0;
    if (reading)
        events |= security->tls.read_awaits;
    if (stream->wanted & UV_WRITABLE)
        events |= security->tls.write_awaits;
    poll_for(stream, events);

    if (reading && security->tls.has_unread)
        alarm_set(security->reminder, 0);
    else
        alarm_clear(security->reminder);
}

static void on_reminder(void *owner)
{
    struct stream *stream = owner;
    poll_for_tls(stream); /* As with a socket, it stays readable until it has been read. */
    stream->events->readable(stream->owner);
}

/* Turns what the socket is ready for into what the owner can now do. */
static int ready_under_tls(struct stream *stream, int ready)
{
    const struct security *security = stream->security;
    if (security->is_finishing)
        stream_finish_writing(stream, true);
    return (ready & security->tls.read_awaits ? UV_READABLE : 0) |
           (ready & security->tls.write_awaits ? UV_WRITABLE : 0);
}

static void on_poll(uv_poll_t *poll, int status, int ready)
{
    /* The memory of a closed stream lasts until the end of this turn of the loop. */
    struct stream *stream = CONTAINER_OF(poll, struct stream, poll);

    /* On a socket error libuv stops polling, yet there may be a reply to read before the error. */
    if (status < 0) {
        ready = stream->polled;
        uv_poll_start(poll, stream->polled, on_poll);
    }
    if (stream->security)
        ready = ready_under_tls(stream, ready);

    if (ready & stream->wanted & UV_WRITABLE)
        stream->events->writable(stream->owner);
    if (ready & stream->wanted & UV_READABLE)
        stream->events->readable(stream->owner);
    if (loop_of(stream)->deferrals >= DEFERRALS_MAX)
        loop_run_deferred(loop_of(stream));
}

static void on_write_due(struct task *task)
{
    struct stream *stream = CONTAINER_OF(task, struct stream, write);
    stream->events->writable(stream->owner);
}

static void on_deadline(void *owner)
{
    struct stream *stream = owner;
    stream->events->expired(stream->owner);
}

struct stream *stream_open(struct loop *loop, int descriptor)
{
    struct stream *stream = calloc(1, sizeof *stream);
    struct alarm *deadline = stream ? alarm_create(loop, on_deadline, stream) : NULL;
    if (!deadline || uv_poll_init_socket(&loop->uv, &stream->poll, descriptor) != 0) {
        alarm_destroy(deadline);
        free(stream);
        close(descriptor);
        return NULL;
    }
    stream->deadline = deadline;
    stream->descriptor = descriptor;
    stream->write.run = on_write_due;
    list_init(&stream->write.link);
    list_init(&stream->idle_link);
    open_streams++;
    return stream;
}

bool stream_secure(struct stream *stream, struct tls_context *context, const char *host)
{
    struct security *security = calloc(1, sizeof *security);
    struct alarm *reminder = security ? alarm_create(loop_of(stream), on_reminder, stream) : NULL;
    if (!reminder || !tls_init(&security->tls, context, stream->descriptor, host)) {
        alarm_destroy(reminder);
        free(security);
        return false;
    }
    security->reminder = reminder;
    stream->security = security;
    return true;
}

int stream_handshake(struct stream *stream)
{
    int result = tls_handshake(&stream->security->tls);
    poll_for_tls(stream);
    return result;
}

static void free_stream(uv_handle_t *handle)
{
    free(CONTAINER_OF(handle, struct stream, poll));
}

void stream_close(struct stream *stream)
{
    if (!stream)
        return;
    if (stream->security) {
        tls_free(&stream->security->tls);
        alarm_destroy(stream->security->reminder);
        free(stream->security);
    }
    stream->wanted = 0;
    list_remove(&stream->write.link);
    list_remove(&stream->idle_link);
    open_streams--;
    alarm_destroy(stream->deadline);
    uv_close((uv_handle_t *)&stream->poll, free_stream);
    close(stream->descriptor);
}

void stream_own(struct stream *stream, const struct stream_events *events, void *owner)
{
    stream->events = events;
    stream->owner = owner;
}

int stream_descriptor(const struct stream *stream)
{
    return stream->descriptor;
}

static void want(struct stream *stream, int event, bool wanted)
{
    stream->wanted = wanted ? stream->wanted | event : stream->wanted & ~event;
    if (stream->security)
        poll_for_tls(stream);
    else
        poll_for(stream, stream->wanted);
}

void stream_want_read(struct stream *stream, bool wanted)
{
    want(stream, UV_READABLE, wanted);
}

void stream_want_write(struct stream *stream, bool wanted)
{
    list_remove(&stream->write.link);
    want(stream, UV_WRITABLE, wanted);
}

void stream_write_soon(struct stream *stream)
{
    loop_defer(loop_of(stream), &stream->write);
}

void stream_set_deadline(struct stream *stream, double delay_s)
{
    alarm_set(stream->deadline, delay_s);
}

void stream_clear_deadline(struct stream *stream)
{
    alarm_clear(stream->deadline);
}

void stream_set_idle(struct stream *stream, bool is_idle)
{
    list_remove(&stream->idle_link);
    if (is_idle) {
        stream->idle_since_s = loop_now_s(loop_of(stream));
        list_append(&loop_of(stream)->idle_streams, &stream->idle_link);
    }
}

void stream_evict_idle(struct loop *loop, size_t count)
{
    LIST_EACH (link, &loop->idle_streams) {
        struct stream *stream = CONTAINER_OF(link, struct stream, idle_link);
        if (count == 0 || loop_now_s(loop) - stream->idle_since_s < idle_s_min)
            return;
        if (!stream_has_input(stream)) {
            stream->events->evicted(stream->owner);
            count--;
        }
    }
}

size_t stream_count(void)
{
    return open_streams;
}

bool stream_has_input(const struct stream *stream)
{
    struct pollfd question = {.fd = stream->descriptor, .events = POLLIN};
    return (stream->security && stream->security->tls.has_unread) || poll(&question, 1, 0) > 0;
}

static ssize_t interpret(ssize_t result)
{
    if (result >= 0)
        return result;
    return errno == EAGAIN || errno == EINTR ? 0 : STREAM_BROKEN;
}

ssize_t stream_read(struct stream *stream, char *into, size_t capacity)
{
    if (stream->security) {
        ssize_t length = tls_read(&stream->security->tls, into, capacity);
        poll_for_tls(stream);
        return length;
    }

    ssize_t result = recv(stream->descriptor, into, capacity, 0);
    return result == 0 ? STREAM_ENDED : interpret(result);
}

ssize_t stream_write(struct stream *stream, const struct slice *parts, size_t count)
{
    INVARIANT(count <= STREAM_PARTS_MAX);
    if (stream->security) {
        ssize_t length = tls_write(&stream->security->tls, parts, count);
        poll_for_tls(stream);
        return length;
    }

    struct iovec vector[STREAM_PARTS_MAX];
    size_t used = 0;
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        size_t length = MIN(parts[i].length, STREAM_TURN_BYTES_MAX - total);
        if (length > 0)
            vector[used++] = (struct iovec){(void *)parts[i].data, length};
        total += length;
    }
    if (total == 0)
        return 0;

    if (total > STREAM_SMALL_BYTES_MAX) {
        struct msghdr message = {.msg_iov = vector, .msg_iovlen = used};
        return interpret(sendmsg(stream->descriptor, &message, MSG_NOSIGNAL));
    }

    char joined[STREAM_SMALL_BYTES_MAX];
    char *end = joined;
    for (size_t i = 0; i < used; i++)
        end = mempcpy(end, vector[i].iov_base, vector[i].iov_len);
    return interpret(send(stream->descriptor, joined, total, MSG_NOSIGNAL));
}

const char *stream_fault(const struct stream *stream)
{
    return stream->security ? stream->security->tls.fault : uv_strerror(-errno);
}

bool stream_was_rejected(const struct stream *stream)
{
    return stream->security && stream->security->tls.was_rejected;
}

void stream_finish_writing(struct stream *stream, bool whole)
{
    struct security *security = stream->security;
    if (security && whole) {
        security->is_finishing = !tls_finish_writing(&security->tls);
        poll_for_tls(stream);
        if (security->is_finishing)
            return;
    }
    shutdown(stream->descriptor, SHUT_WR);
}

char *stream_scratch(void)
{
    static _Thread_local char scratch[STREAM_SCRATCH_BYTES];
    return scratch;
}

bool stream_has_unacknowledged_bytes(const struct stream *stream)
{
    int bytes;
    return ioctl(stream_descriptor(stream), SIOCOUTQ, &bytes) == 0 && bytes > 0;
}
