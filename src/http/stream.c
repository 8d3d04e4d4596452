#include "http/stream.h"

#include "base/invariant.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

/* Up to this size, copying parts together costs less than having the kernel gather them. */
enum {
    COALESCE_BYTES_MAX = 4096
};

struct stream {
    uv_poll_t poll;
    struct alarm *deadline;
    const struct stream_events *events;
    void *owner;
    int descriptor;
    int wanted;
};

static void on_poll(uv_poll_t *poll, int status, int ready)
{
    /* The memory of a closed stream lasts until the end of this turn of the loop. */
    struct stream *stream = CONTAINER_OF(poll, struct stream, poll);

    /* On a socket error libuv stops polling, yet there may be a reply to read before the error. */
    if (status < 0) {
        ready = stream->wanted;
        uv_poll_start(poll, stream->wanted, on_poll);
    }
    if (ready & stream->wanted & UV_WRITABLE)
        stream->events->writable(stream->owner);
    if (ready & stream->wanted & UV_READABLE)
        stream->events->readable(stream->owner);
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
    return stream;
}

static void free_stream(uv_handle_t *handle)
{
    free(CONTAINER_OF(handle, struct stream, poll));
}

void stream_close(struct stream *stream)
{
    if (!stream)
        return;
    stream->wanted = 0;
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
    int next = wanted ? stream->wanted | event : stream->wanted & ~event;
    if (next != stream->wanted) {
        stream->wanted = next;
        uv_poll_start(&stream->poll, next, on_poll);
    }
}

void stream_want_read(struct stream *stream, bool wanted)
{
    want(stream, UV_READABLE, wanted);
}

void stream_want_write(struct stream *stream, bool wanted)
{
    want(stream, UV_WRITABLE, wanted);
}

void stream_set_deadline(struct stream *stream, double delay_s)
{
    alarm_set(stream->deadline, delay_s);
}

void stream_clear_deadline(struct stream *stream)
{
    alarm_clear(stream->deadline);
}

static ssize_t interpret(ssize_t result)
{
    if (result >= 0)
        return result;
    return errno == EAGAIN || errno == EINTR ? 0 : STREAM_BROKEN;
}

ssize_t stream_read(struct stream *stream, char *into, size_t capacity)
{
    ssize_t result = recv(stream->descriptor, into, capacity, 0);
    return result == 0 ? STREAM_ENDED : interpret(result);
}

ssize_t stream_write(struct stream *stream, const struct slice *parts, size_t count)
{
    INVARIANT(count <= STREAM_PARTS_MAX);
    struct iovec vector[STREAM_PARTS_MAX];
    size_t used = 0;
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        if (parts[i].length > 0)
            vector[used++] = (struct iovec){(void *)parts[i].data, parts[i].length};
        total += parts[i].length;
    }
    if (total == 0)
        return 0;

    if (total > COALESCE_BYTES_MAX) {
        struct msghdr message = {.msg_iov = vector, .msg_iovlen = used};
        return interpret(sendmsg(stream->descriptor, &message, MSG_NOSIGNAL));
    }

    char joined[COALESCE_BYTES_MAX];
    char *end = joined;
    for (size_t i = 0; i < used; i++)
        end = mempcpy(end, vector[i].iov_base, vector[i].iov_len);
    return interpret(send(stream->descriptor, joined, total, MSG_NOSIGNAL));
}

void stream_finish_writing(struct stream *stream)
{
    shutdown(stream->descriptor, SHUT_WR);
}

char *stream_scratch(void)
{
    static _Thread_local char scratch[STREAM_SCRATCH_BYTES];
    return scratch;
}
