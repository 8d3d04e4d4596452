#include "http/exchange.h"

#include "base/invariant.h"

enum {
    BODY_PARTS_MAX = 4,
    HEAD_FIRST_CAPACITY = 768
};

static void mark_broken(struct http_exchange *exchange)
{
    exchange->broken = true;
    stream_want_write(exchange->stream, false);
    stream_set_deadline(exchange->stream, 0);
}

/* Returns how many bytes of `unsent` and `parts` the socket took. */
static ssize_t try_write(struct http_exchange *exchange, const struct slice *parts, size_t count)
{
    struct slice all[BODY_PARTS_MAX + 3] = {buffer_slice(&exchange->unsent)};
    for (size_t i = 0; i < count; i++)
        all[i + 1] = parts[i];
    return stream_write(exchange->stream, all, count + 1);
}

static void send_now(struct http_exchange *exchange, const struct slice *parts, size_t count)
{
    struct buffer *unsent = &exchange->unsent;
    ssize_t result = STREAM_BROKEN;
    if (!exchange->broken && !unsent->failed)
        result = exchange->blocked ? 0 : try_write(exchange, parts, count);
    if (result < 0) {
        mark_broken(exchange);
        return;
    }

    size_t written = (size_t)result;
    size_t covered = MIN(written, unsent->length);
    buffer_consume(unsent, covered);
    for (size_t i = 0; i < count; i++) {
        written -= covered;
        covered = MIN(written, parts[i].length);
        buffer_append(unsent, slice_after(parts[i], covered));
    }

    if (unsent->failed) {
        mark_broken(exchange);
        return;
    }
    if (unsent->length == 0)
        buffer_free(unsent);
    else if (!exchange->blocked)
        stream_set_deadline(exchange->stream, exchange->server->settings.stall_timeout_s);
    exchange->blocked = unsent->length > 0;
    stream_want_write(exchange->stream, exchange->blocked);
}

void exchange_flush(struct http_exchange *exchange)
{
    exchange->blocked = false;
    send_now(exchange, NULL, 0);
}

void exchange_send(struct http_exchange *exchange, const struct slice *parts, size_t count)
{
    /* Only what joins a head waits. Copying a stream's later events costs what it would save. */
    struct buffer *unsent = &exchange->unsent;
    bool joins_head = unsent->length > 0 && !exchange->blocked && !exchange->broken;
    if (!joins_head || unsent->length + slices_length(parts, count) > STREAM_SMALL_BYTES_MAX) {
        send_now(exchange, parts, count);
        return;
    }

    for (size_t i = 0; i < count; i++)
        buffer_append(unsent, parts[i]);
    stream_write_soon(exchange->stream);
}

static const char *reason_phrase(int status)
{
    switch (status) {
    case 101:
        return "Switching Protocols";
    case 200:
        return "OK";
    case 204:
        return "No Content";
    case 400:
        return "Bad Request";
    case 401:
        return "Unauthorized";
    case 403:
        return "Forbidden";
    case 404:
        return "Not Found";
    case 405:
        return "Method Not Allowed";
    case 408:
        return "Request Timeout";
    case 413:
        return "Content Too Large";
    case 415:
        return "Unsupported Media Type";
    case 422:
        return "Unprocessable Content";
    case 429:
        return "Too Many Requests";
    case 431:
        return "Request Header Fields Too Large";
    case 502:
        return "Bad Gateway";
    case 503:
        return "Service Unavailable";
    case 504:
        return "Gateway Timeout";
    default:
        return "";
    }
}

struct buffer *http_reply_begin(struct http_exchange *exchange, int status, struct slice reason)
{
    INVARIANT(exchange->state == EXCHANGE_HANDLING);
    exchange->keep_alive &= !exchange->has_more_body;
    exchange->bodiless |= status == 204 || status == 304;

    struct buffer *head = &exchange->unsent;
    buffer_reserve(head, HEAD_FIRST_CAPACITY);
    buffer_append_text(head, "HTTP/1.1 ");
    buffer_append_unsigned(head, (uint64_t)status);
    buffer_append_byte(head, ' ');
    buffer_append(head, reason.data ? reason : slice_of(reason_phrase(status)));
    buffer_append_text(head, "\r\n");
    return head;
}

void http_reply_end_head(struct http_exchange *exchange, int64_t length)
{
    struct buffer *head = &exchange->unsent;
    bool open_ended = length < 0 && !exchange->bodiless;
    exchange->chunked = open_ended && !exchange->version_1_0;

    buffer_append(head, buffer_slice(&exchange->added_headers));
    buffer_free(&exchange->added_headers);
    if (length >= 0)
        http_write_number_header(head, "content-length", (uint64_t)length);
    else if (exchange->chunked)
        buffer_append_text(head, "transfer-encoding: chunked\r\n");
    else if (open_ended)
        exchange->keep_alive = false;

    if (exchange->server->is_draining)
        exchange->keep_alive = false;
    if (!exchange->keep_alive)
        buffer_append_text(head, "connection: close\r\n");
    else if (exchange->version_1_0)
        buffer_append_text(head, "connection: keep-alive\r\n");
    buffer_append_text(head, "\r\n");
}

static struct slice format_chunk_size(char *end, size_t size)
{
    char *start = end;
    *--start = '\n';
    *--start = '\r';
    for (; size > 0; size >>= 4)
        *--start = "0123456789abcdef"[size & 15];
    return slice_between(start, end);
}

static void send_body(struct http_exchange *exchange, const struct slice *parts, size_t count,
                      bool last)
{
    INVARIANT(exchange->state == EXCHANGE_HANDLING && count <= BODY_PARTS_MAX);
    if (!exchange->chunked) {
        exchange_send(exchange, parts, exchange->bodiless ? 0 : count);
        return;
    }

    struct slice framed[BODY_PARTS_MAX + 2] = {0};
    size_t size = slices_length(parts, count);
    for (size_t i = 0; i < count; i++)
        framed[i + 1] = parts[i];

    char size_line[18];
    if (size > 0) {
        framed[0] = format_chunk_size(size_line + sizeof size_line, size);
        framed[count + 1] = last ? SLICE("\r\n0\r\n\r\n") : SLICE("\r\n");
    } else if (last) {
        framed[0] = SLICE("0\r\n\r\n");
    }
    exchange_send(exchange, framed, count + 2);
}

bool http_reply_write(struct http_exchange *exchange, const struct slice *parts, size_t count)
{
    send_body(exchange, parts, count, false);
    return !exchange->blocked && !exchange->broken;
}

static void release(struct http_exchange *exchange)
{
    exchange->events = NULL;
    exchange->state = EXCHANGE_FLUSHING;
    http_request_free(&exchange->request, exchange->server->loop);
    if (exchange->unsent.length == 0 && !exchange->broken)
        exchange_recycle(exchange);
}

void http_reply_end(struct http_exchange *exchange, const struct slice *parts, size_t count)
{
    send_body(exchange, parts, count, true);
    release(exchange);
}

void http_reply_abort(struct http_exchange *exchange)
{
    exchange->keep_alive = false;
    exchange->aborted = true;
    exchange_send(exchange, NULL, 0);
    release(exchange);
}

void http_reply_with(struct http_exchange *exchange, const char *content_type,
                     const struct buffer *body)
{
    exchange->unsent.failed |= body->failed;
    http_write_header(&exchange->unsent, "content-type", slice_of(content_type));
    http_reply_end_head(exchange, (int64_t)body->length);
    struct slice whole = buffer_slice(body);
    http_reply_end(exchange, &whole, 1);
}
