/* nghttp2 does the framing, in memory. Its callbacks only take notes, which `advance` acts on. */
#include "http/grpc.h"

#include "base/protobuf.h"
#include "http/headers.h"
#include "net/dial.h"

#include <endian.h>
#include <nghttp2/nghttp2.h>
#include <openssl/evp.h>
#include <stdlib.h>

enum {
    PREFIX_BYTES = 5, /* Before a message: whether it is compressed, and its length. */
    REPLY_BYTES_MAX = 65536,
    UNSENT_BYTES_MAX = 65536,
    NO_STATUS = -1,
};

struct call {
    struct grpc_plan plan;
    struct buffer request;
    size_t request_taken;
    int32_t stream_id;

    struct buffer reply;
    uint64_t http_status;
    int status;
    char cause[256];
    double retry_after_s;
    bool has_closed;
};

struct grpc_channel {
    struct loop *loop;
    const struct url *url;
    grpc_done *done;
    void *owner;

    struct dial *dial;
    struct stream *stream;
    nghttp2_session *session;
    struct buffer unsent;

    bool is_calling;
    struct call call;
    struct alarm *deadline;
};

static void hang_up(struct grpc_channel *channel)
{
    dial_cancel(channel->dial);
    stream_close(channel->stream);
    nghttp2_session_del(channel->session);
    buffer_free(&channel->unsent);
    channel->dial = NULL;
    channel->stream = NULL;
    channel->session = NULL;
}

/* `done` may destroy the channel. */
static void finish(struct grpc_channel *channel, int status, const char *cause)
{
    struct call call = channel->call;
    channel->call = (struct call){0};
    channel->is_calling = false;
    alarm_clear(channel->deadline);

    struct slice reply = buffer_slice(&call.reply);
    struct grpc_result result = {status, cause ? cause : call.cause,
                                 slice_after(reply, MIN(reply.length, PREFIX_BYTES)),
                                 call.retry_after_s};
    channel->done(channel->owner, &result);
    buffer_free(&call.request);
    buffer_free(&call.reply);
}

static void fail(struct grpc_channel *channel, const char *cause)
{
    hang_up(channel);
    if (channel->is_calling)
        finish(channel, GRPC_UNAVAILABLE, cause);
}

static void on_deadline(void *owner)
{
    fail(owner, "it did not answer in time");
}

static void finish_closed(struct grpc_channel *channel)
{
    struct call *call = &channel->call;
    if (call->status != NO_STATUS) {
        finish(channel, call->status, NULL);
    } else if (call->http_status == 0 || call->http_status == 200) {
        fail(channel, "it ended the call without a status");
    } else {
        /* From a proxy on the way. */
        uint64_t status = call->http_status;
        bool may_pass = status == 429 || (status >= 502 && status <= 504);
        snprintf(call->cause, sizeof call->cause, "HTTP status %d", (int)status);
        finish(channel, may_pass ? GRPC_UNAVAILABLE : GRPC_UNKNOWN, NULL);
    }
}

/* Returns what went wrong, or NULL. A write that fails is left for the next read to report. */
static const char *send_some(struct grpc_channel *channel)
{
    struct buffer *unsent = &channel->unsent;
    while (unsent->length < UNSENT_BYTES_MAX && !unsent->failed) {
        const uint8_t *data;
        ssize_t length = nghttp2_session_mem_send(channel->session, &data);
        if (length < 0)
            return nghttp2_strerror((int)length);
        if (length == 0)
            break;
        buffer_append(unsent, (struct slice){(const char *)data, (size_t)length});
    }
    if (unsent->failed)
        return "out of memory";

    struct slice bytes = buffer_slice(unsent);
    ssize_t written = stream_write(channel->stream, &bytes, 1);
    if (written > 0)
        buffer_consume(unsent, (size_t)written);
    bool has_more = unsent->length > 0 || nghttp2_session_want_write(channel->session);
    stream_want_write(channel->stream, written >= 0 && has_more);
    return NULL;
}

static void advance(void *owner)
{
    struct grpc_channel *channel = owner;
    const char *fault = send_some(channel);
    if (channel->call.has_closed) {
        if (fault)
            hang_up(channel);
        finish_closed(channel);
    } else if (fault) {
        fail(channel, fault);
    } else if (!nghttp2_session_want_read(channel->session)) {
        fail(channel, "it does not speak HTTP/2, or has ended the connection");
    }
}

static void on_readable(void *owner)
{
    struct grpc_channel *channel = owner;
    char *scratch = stream_scratch();
    ssize_t length = stream_read(channel->stream, scratch, STREAM_SCRATCH_BYTES);
    if (length < 0) {
        fail(channel,
             length == STREAM_ENDED ? "the connection was closed" : stream_fault(channel->stream));
        return;
    }

    ssize_t taken = nghttp2_session_mem_recv(channel->session, (uint8_t *)scratch, (size_t)length);
    if (taken < 0)
        fail(channel, nghttp2_strerror((int)taken));
    else
        advance(channel);
}

/* The value is a google.rpc.Status in base64, whose details may include a RetryInfo. */
static double read_retry_delay_s(struct slice value)
{
    enum {
        STATUS_DETAILS = 3,
        ANY_TYPE = 1,
        ANY_VALUE = 2,
        RETRY_DELAY = 1,
        DURATION_SECONDS = 1,
        DURATION_NANOS = 2,
    };

    /* OpenSSL wants the padding that gRPC leaves out. */
    unsigned char padded[4096];
    unsigned char bytes[sizeof padded];
    size_t length = (value.length + 3) / 4 * 4;
    if (length > sizeof padded)
        return 0;
    memset(padded, '=', length);
    memcpy(padded, value.data, value.length);
    int decoded = EVP_DecodeBlock(bytes, padded, (int)length);

    struct slice rest = {(const char *)bytes, (size_t)MAX(decoded, 0)};
    for (struct slice detail; (detail = protobuf_find_bytes(rest, STATUS_DETAILS)).data;) {
        rest = slice_between(slice_end(detail), slice_end(rest));
        if (!slice_ends_with(protobuf_find_bytes(detail, ANY_TYPE), "/google.rpc.RetryInfo"))
            continue;
        struct slice delay =
            protobuf_find_bytes(protobuf_find_bytes(detail, ANY_VALUE), RETRY_DELAY);
        double delay_s = (double)protobuf_find_varint(delay, DURATION_SECONDS) +
                         (double)protobuf_find_varint(delay, DURATION_NANOS) * 1e-9;
        return MIN(delay_s, HTTP_RETRY_AFTER_S_MAX);
    }
    return 0;
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name_data,
                     size_t name_length, const uint8_t *value_data, size_t value_length,
                     uint8_t flags, void *owner)
{
    (void)session, (void)flags;
    struct call *call = &((struct grpc_channel *)owner)->call;
    struct slice name = {(const char *)name_data, name_length};
    struct slice value = {(const char *)value_data, value_length};
    if (frame->hd.stream_id != call->stream_id)
        return 0;

    uint64_t status;
    if (slice_is(name, ":status"))
        slice_to_unsigned(value, &call->http_status);
    else if (slice_is(name, "grpc-status"))
        call->status =
            slice_to_unsigned(value, &status) && status < 100 ? (int)status : GRPC_UNKNOWN;
    else if (slice_is(name, "grpc-message"))
        snprintf(call->cause, sizeof call->cause, "%.*s", SLICE_PRINT(value));
    else if (slice_is(name, "grpc-status-details-bin"))
        call->retry_after_s = read_retry_delay_s(value);
    else if (slice_is(name, "retry-after"))
        call->retry_after_s = http_retry_after_s(value);
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t stream_id, const uint8_t *data,
                   size_t length, void *owner)
{
    (void)session, (void)flags;
    struct call *call = &((struct grpc_channel *)owner)->call;
    struct slice bytes = {(const char *)data, length};
    if (stream_id == call->stream_id)
        buffer_append(&call->reply, slice_first(bytes, REPLY_BYTES_MAX - call->reply.length));
    return 0;
}

static int on_closed(nghttp2_session *session, int32_t stream_id, uint32_t error, void *owner)
{
    (void)session, (void)error;
    struct call *call = &((struct grpc_channel *)owner)->call;
    call->has_closed |= stream_id == call->stream_id;
    return 0;
}

static ssize_t give_request(nghttp2_session *session, int32_t stream_id, uint8_t *into,
                            size_t capacity, uint32_t *flags, nghttp2_data_source *source,
                            void *owner)
{
    (void)session, (void)stream_id, (void)source;
    struct call *call = &((struct grpc_channel *)owner)->call;
    struct slice rest = slice_after(buffer_slice(&call->request), call->request_taken);
    size_t length = MIN(rest.length, capacity);
    memcpy(into, rest.data, length);
    call->request_taken += length;
    if (length == rest.length)
        *flags |= NGHTTP2_DATA_FLAG_EOF;
    return (ssize_t)length;
}

static nghttp2_nv field(struct slice name, struct slice value)
{
    return (nghttp2_nv){(uint8_t *)name.data, (uint8_t *)value.data, name.length, value.length,
                        NGHTTP2_NV_FLAG_NONE};
}

static bool submit(struct grpc_channel *channel)
{
    struct call *call = &channel->call;
    nghttp2_nv fields[7 + GRPC_METADATA_MAX] = {
        field(SLICE(":method"), SLICE("POST")),
        field(SLICE(":scheme"), slice_of(channel->url->tls ? "https" : "http")),
        field(SLICE(":authority"), slice_of(channel->url->authority)),
        field(SLICE(":path"), slice_of(call->plan.method)),
        field(SLICE("content-type"), SLICE("application/grpc")),
        field(SLICE("te"), SLICE("trailers")),
        field(SLICE("user-agent"), SLICE("kvroute")),
    };
    size_t count = COUNT_OF(fields) - GRPC_METADATA_MAX;
    struct slice lines = call->plan.metadata;
    for (struct http_header header; count < COUNT_OF(fields) && http_next_header(&lines, &header);)
        fields[count++] = field(header.name, header.value);

    nghttp2_data_provider body = {.read_callback = give_request};
    call->stream_id = nghttp2_submit_request(channel->session, NULL, fields, count, &body, NULL);
    stream_want_write(channel->stream, true);
    return call->stream_id > 0;
}

static bool start_session(struct grpc_channel *channel)
{
    nghttp2_session_callbacks *callbacks;
    if (nghttp2_session_callbacks_new(&callbacks) != 0)
        return false;
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_closed);

    nghttp2_session *session;
    if (nghttp2_session_client_new(&session, callbacks, channel) == 0)
        channel->session = session;
    nghttp2_session_callbacks_del(callbacks);

    nghttp2_settings_entry no_push = {NGHTTP2_SETTINGS_ENABLE_PUSH, 0};
    return channel->session && nghttp2_submit_settings(channel->session, 0, &no_push, 1) == 0;
}

static void on_dialled(void *owner, struct stream *stream, enum call_failure failure,
                       const char *cause)
{
    static const struct stream_events events = {.readable = on_readable, .writable = advance};
    (void)failure;

    struct grpc_channel *channel = owner;
    channel->dial = NULL;
    channel->stream = stream;
    if (!stream) {
        fail(channel, cause);
        return;
    }
    stream_own(stream, &events, channel);
    stream_want_read(stream, true);
    if (!start_session(channel) || !submit(channel))
        fail(channel, "out of memory");
}

static bool start_call(struct grpc_channel *channel)
{
    if (channel->session && nghttp2_session_check_request_allowed(channel->session))
        return submit(channel);

    /* Half the time, so that the dial's own account of a failure comes before the deadline. */
    hang_up(channel);
    channel->dial = dial_start(channel->loop, channel->url, channel->call.plan.timeout_s / 2,
                               on_dialled, channel);
    return channel->dial != NULL;
}

bool grpc_call(struct grpc_channel *channel, const struct grpc_plan *plan)
{
    struct call *call = &channel->call;
    *call = (struct call){.plan = *plan, .status = NO_STATUS};

    uint32_t length = htobe32((uint32_t)plan->message.length);
    buffer_append_byte(&call->request, 0);
    BUFFER_PUSH(&call->request, length);
    buffer_append(&call->request, plan->message);

    channel->is_calling = !call->request.failed && start_call(channel);
    if (channel->is_calling)
        alarm_set(channel->deadline, plan->timeout_s);
    else
        buffer_free(&call->request);
    return channel->is_calling;
}

struct grpc_channel *grpc_channel_create(struct loop *loop, const struct url *url, grpc_done *done,
                                         void *owner)
{
    struct grpc_channel *channel = malloc(sizeof *channel);
    struct alarm *deadline = channel ? alarm_create(loop, on_deadline, channel) : NULL;
    if (!deadline) {
        free(channel);
        return NULL;
    }
    *channel = (struct grpc_channel){loop, url, done, owner, .deadline = deadline};
    return channel;
}

void grpc_channel_destroy(struct grpc_channel *channel)
{
    if (!channel)
        return;
    hang_up(channel);
    alarm_destroy(channel->deadline);
    buffer_free(&channel->call.request);
    buffer_free(&channel->call.reply);
    free(channel);
}
