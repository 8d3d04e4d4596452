#include "replicas/link.h"

#include "base/invariant.h"
#include "metrics/metrics.h"

#define REPLY_BYTES_MAX (128 * MIB)

enum {
    WORDS_MAX = 8
};

struct slice reply_string(const redisReply *reply)
{
    if (!reply || reply->type != REDIS_REPLY_STRING)
        return NO_SLICE;
    return (struct slice){reply->str, reply->len};
}

const redisReply *reply_item(const redisReply *reply, size_t index)
{
    bool has_item = reply && reply->type == REDIS_REPLY_ARRAY && index < reply->elements;
    return has_item ? reply->element[index] : NULL;
}

void link_close(struct link *link)
{
    dial_cancel(link->dial);
    stream_close(link->stream);
    if (link->reader)
        redisReaderFree(link->reader);
    buffer_free(&link->unsent);
    buffer_free(&link->awaited);
    *link = (struct link){link->failed, link->owner};
}

static void fail(struct link *link, const char *cause, const char *detail)
{
    link_close(link);
    link->failed(link->owner, cause, detail);
}

static void take_reply(struct link *link, redisReply *reply)
{
    if (reply->type == REDIS_REPLY_ERROR) {
        /* A command that the server does not know is quoted back, password and all. */
        char *quotation = strstr(reply->str, ", with args");
        if (quotation)
            *quotation = '\0';
        fail(link, "refused", reply->str);
        return;
    }

    link_answered *answered;
    if (link->awaited.length == 0) {
        fail(link, "malformed", "it sent a reply to no command");
        return;
    }
    memcpy(&answered, link->awaited.data, sizeof answered);
    buffer_consume(&link->awaited, sizeof answered);
    if (link->awaited.length == 0)
        stream_clear_deadline(link->stream);
    link->reply_bytes = 0;
    if (answered)
        answered(link->owner, reply);
}

static void take_bytes(struct link *link, struct slice bytes)
{
    metrics_record(METRIC_SHARED_BYTES, LABELS("received"), (double)bytes.length);
    stream_set_deadline(link->stream, link->timeout_s);
    link->reply_bytes += bytes.length;
    if (link->reply_bytes > REPLY_BYTES_MAX) {
        fail(link, "malformed", "it sent a reply of more than 128 MiB");
        return;
    }

    redisReaderFeed(link->reader, bytes.data, bytes.length); /* A failure shows below. */
    while (link->stream) {
        void *reply = NULL;
        if (redisReaderGetReply(link->reader, &reply) != REDIS_OK)
            fail(link, "malformed", "it does not answer as Valkey or Redis would");
        if (!reply)
            return;
        take_reply(link, reply);
        freeReplyObject(reply);
    }
}

static void on_readable(void *owner)
{
    struct link *link = owner;
    ssize_t length = stream_read(link->stream, stream_scratch(), STREAM_SCRATCH_BYTES);
    if (length == STREAM_ENDED)
        fail(link, "closed", "it closed the connection");
    else if (length == STREAM_BROKEN)
        fail(link, "closed", stream_fault(link->stream));
    else if (length > 0)
        take_bytes(link, (struct slice){stream_scratch(), (size_t)length});
}

/* Returns why it cannot go on, or NULL. */
static const char *write_unsent(struct link *link)
{
    if (link->unsent.failed || link->awaited.failed)
        return "out of memory";
    struct slice unsent = buffer_slice(&link->unsent);
    ssize_t length = stream_write(link->stream, &unsent, 1);
    if (length < 0)
        return stream_fault(link->stream);
    metrics_record(METRIC_SHARED_BYTES, LABELS("sent"), (double)length);
    buffer_consume(&link->unsent, (size_t)length);
    return NULL;
}

static void on_writable(void *owner)
{
    struct link *link = owner;
    const char *fault = write_unsent(link);
    if (fault)
        fail(link, "closed", fault);
    else
        stream_want_write(link->stream, link->unsent.length > 0);
}

static void on_expired(void *owner)
{
    fail(owner, "timeout", "it did not answer within --shared-state-timeout");
}

static void on_dialled(void *owner, struct stream *stream, enum call_failure failure,
                       const char *cause)
{
    static const struct stream_events events = {on_readable, on_writable, on_expired};

    (void)failure;
    struct link *link = owner;
    link->dial = NULL;
    if (!stream) {
        fail(link, "unreachable", cause);
        return;
    }
    link->stream = stream;
    stream_own(stream, &events, link);
    stream_want_read(stream, true);
    if (link->awaited.length > 0)
        stream_set_deadline(stream, link->timeout_s);
    link_flush(link);
}

void link_flush(struct link *link)
{
    /* A fault is met again, and reported, when the socket is next ready. */
    if (link->stream)
        stream_want_write(link->stream, write_unsent(link) || link->unsent.length > 0);
}

void link_send(struct link *link, link_answered *answered, const struct slice *words, size_t count)
{
    INVARIANT(count <= WORDS_MAX);
    const char *starts[WORDS_MAX];
    size_t lengths[WORDS_MAX];
    for (size_t i = 0; i < count; i++) {
        starts[i] = words[i].data;
        lengths[i] = words[i].length;
    }

    char *command = NULL;
    long long length = redisFormatCommandArgv(&command, (int)count, starts, lengths);
    link->unsent.failed |= length < 0;
    buffer_append(&link->unsent, (struct slice){command, (size_t)MAX(length, 0)});
    redisFreeCommand(command);

    if (link->stream && link->awaited.length == 0)
        stream_set_deadline(link->stream, link->timeout_s);
    BUFFER_PUSH(&link->awaited, answered);
}

bool link_open(struct link *link, struct loop *loop, const struct store_address *address,
               double timeout_s)
{
    link->timeout_s = timeout_s;
    link->reader = redisReaderCreate();
    link->dial = dial_start(loop, &address->url, timeout_s, on_dialled, link);
    if (!link->reader || !link->dial) {
        link_close(link);
        return false;
    }

    struct slice password = buffer_slice(&address->password);
    if (address->user.length > 0)
        LINK_SEND(link, NULL, SLICE("AUTH"), buffer_slice(&address->user), password);
    else if (password.length > 0)
        LINK_SEND(link, NULL, SLICE("AUTH"), password);

    char database[24];
    snprintf(database, sizeof database, "%llu", (unsigned long long)address->database);
    if (address->database > 0)
        LINK_SEND(link, NULL, SLICE("SELECT"), slice_of(database));
    return true;
}
