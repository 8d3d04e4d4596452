/*
 * HTTP/1.x framing, paths and URLs. The input is read as the bytes of a connection in each
 * direction, and its first line as a request target and as an engine's URL.
 *
 * These must hold. Heads, bodies and refusals do not depend on the cuts. The header lines and the
 * parser agree on a body's length. Forwarded lines read the same at the next hop. A path has one
 * normal form. A URL's Host header names what is dialled. An accepted request has at most one Host.
 */
#include "support.h"

#include "api/endpoint.h"
#include "base/url.h"
#include "http/exchange.h"
#include "http/forward.h"
#include "http/reader.h"

#include <stdlib.h>

struct connection {
    struct http_reader reader;
    llhttp_type_t type;
    bool checks_heads;
    bool in_body;
    bool keep_alive;
    int64_t declared_length;
    int64_t body_length;
    struct buffer transcript; /* All that the reader's caller could act on. */
};

static void check_path(struct slice target)
{
    char storage[PATH_BYTES_MAX];
    struct slice path = path_normalise(target, storage);
    if (!path.data)
        return;

    INVARIANT(slice_starts_with(path, "/") && path.length <= target.length);
    for (struct slice rest = slice_after(path, 1); path.length > 1 && rest.data;) {
        struct slice segment = slice_cut(&rest, '/');
        INVARIANT(segment.length > 0 && !slice_is(segment, ".") && !slice_is(segment, ".."));
    }
    INVARIANT(!slice_starts_with(path, "/v1/load_lora_adapter") || !endpoint_find(path));

    /* No other spelling of the path is judged differently. */
    struct buffer spelling = {0};
    buffer_append_text(&spelling, "//detour/./..");
    for (size_t i = 0; i < path.length && spelling.length <= PATH_BYTES_MAX; i++)
        buffer_printf(&spelling, "%%%02x", (unsigned char)path.data[i]);

    char other_storage[PATH_BYTES_MAX];
    struct slice other = path_normalise(buffer_slice(&spelling), other_storage);
    INVARIANT(spelling.length > PATH_BYTES_MAX ? !other.data : slice_equal(other, path));
    buffer_free(&spelling);
}

static void check_url(struct slice text)
{
    struct url url;
    struct problem problem;
    if (!url_parse(text, &url, &problem))
        return;

    /* It goes into request lines and Host headers as it is. */
    text = slice_trim(text);
    for (size_t i = 0; i < text.length; i++)
        INVARIANT((unsigned char)text.data[i] > ' ' && (unsigned char)text.data[i] < 0x7f);

    /* The Host header names the host and port that are dialled. */
    struct slice authority = slice_of(url.authority);
    bool bracketed = slice_skip(&authority, "[");
    uint64_t port = url.tls ? 443 : 80;
    INVARIANT(slice_skip(&authority, url.host) && (!bracketed || slice_skip(&authority, "]")));
    INVARIANT(authority.length == 0 ||
              (slice_skip(&authority, ":") && slice_to_unsigned(authority, &port)));
    INVARIANT(port == url.port && port > 0);

    struct url again;
    INVARIANT(url_parse(slice_of(url.text), &again, &problem) && again.origin == url.origin);
}

/* What is passed on reads as the same lines at the next hop, and says nothing of the framing. */
static void check_forwarding(const struct http_head *head, llhttp_type_t type)
{
    static const char *const dropped[] = {"host", NULL};
    struct buffer text = {0};
    buffer_append_text(&text, type == HTTP_REQUEST ? "POST / HTTP/1.1\r\n" : "HTTP/1.1 200 OK\r\n");
    size_t start = text.length;
    http_forward_headers(&text, head, dropped);
    size_t length = text.length - start;
    buffer_append_text(&text, "\r\n");

    struct http_reader reader = {0};
    struct http_input input = {text.data, text.length};
    struct http_head next;
    http_reader_reset(&reader, type);
    INVARIANT(http_read_head(&reader, &input, &next) == HTTP_READ_DONE && input.length == 0);
    INVARIANT(slice_equal(next.headers, (struct slice){text.data + start, length}));
    INVARIANT(next.length == HTTP_LENGTH_UNDECLARED);
    INVARIANT(!http_find_header(next.headers, "host").data);

    buffer_free(&next.text);
    buffer_free(&text);
}

/* Reading a target that is a whole URL rewrites the head, so this works on a copy. */
static void check_target(const struct http_head *head)
{
    struct http_request request = {.head = *head};
    struct http_head *copy = &request.head;
    copy->text = (struct buffer){0};
    buffer_append(&copy->text, head->start_line);
    buffer_append(&copy->text, head->headers);
    copy->start_line = slice_first(buffer_slice(&copy->text), head->start_line.length);
    copy->headers = slice_after(buffer_slice(&copy->text), head->start_line.length);

    const char *cause;
    if (request_read_target(&request, &cause) == 0) {
        size_t hosts = 0;
        struct http_header header;
        for (struct slice lines = copy->headers; http_next_header(&lines, &header);)
            hosts += slice_is_caseless(header.name, "host");
        INVARIANT(hosts == 1 || (hosts == 0 && head->version_1_0));
        INVARIANT(lies_within(request.target, copy->start_line));
        INVARIANT(!slice_starts_with(request.target, "http://"));
    }
    buffer_free(&copy->text);
}

static void check_head(const struct http_head *head, llhttp_type_t type)
{
    struct http_header header;
    size_t count = 0;
    for (struct slice lines = head->headers; http_next_header(&lines, &header); count++) {
        INVARIANT(lies_within(header.line, head->headers) && slice_ends_with(header.line, "\r\n"));
        INVARIANT(header.name.length > 0 && header.line.data[header.name.length] == ':');
    }
    INVARIANT(count <= HTTP_HEADERS_MAX);

    /* The lines and the parser agree on where the body ends. */
    struct slice length = http_find_header(head->headers, "content-length");
    struct slice coding = http_find_header(head->headers, "transfer-encoding");
    uint64_t number = 0;
    INVARIANT((head->length == HTTP_LENGTH_CHUNKED) == (coding.data != NULL));
    INVARIANT((head->length >= 0) == (length.data != NULL));
    INVARIANT(!length.data ||
              (slice_to_unsigned(length, &number) && number == (uint64_t)head->length));

    double pause_s = http_retry_after_s(http_head_find(head, "retry-after"));
    INVARIANT(pause_s >= 0 && pause_s <= HTTP_RETRY_AFTER_S_MAX);

    check_forwarding(head, type);
    if (type == HTTP_REQUEST)
        check_target(head);
}

static enum http_read take_head(struct connection *connection, struct http_input *input)
{
    struct http_head head;
    enum http_read result = http_read_head(&connection->reader, input, &head);
    if (result != HTTP_READ_DONE)
        return result;

    if (connection->checks_heads)
        check_head(&head, connection->type);
    buffer_append(&connection->transcript, buffer_slice(&head.text));
    buffer_printf(&connection->transcript, "<%lld %d %d %d>", (long long)head.length, head.status,
                  head.keep_alive, head.version_1_0);
    buffer_free(&head.text);

    bool is_reply = connection->type == HTTP_RESPONSE;
    connection->in_body = !is_reply || head.status >= 200;
    connection->keep_alive = head.keep_alive;
    connection->declared_length = head.length;
    connection->body_length = 0;
    if (!is_reply && head.length == HTTP_LENGTH_UNDECLARED)
        connection->declared_length = 0;

    if (!connection->in_body) {
        http_reader_reset(&connection->reader, connection->type);
    } else if (head.status == 204 || head.status == 304) {
        http_reader_expect_no_body(&connection->reader);
        connection->declared_length = 0;
    }
    return result;
}

static enum http_read take_body(struct connection *connection, struct http_input *input)
{
    struct slice offered = {input->data, input->length};
    struct slice body;
    enum http_read result = http_read_body(&connection->reader, input, &body);
    INVARIANT(lies_within(body, offered));
    buffer_append(&connection->transcript, body);
    connection->body_length += (int64_t)body.length;
    if (result != HTTP_READ_DONE)
        return result;

    INVARIANT(connection->declared_length < 0 ||
              connection->body_length == connection->declared_length);
    buffer_append_text(&connection->transcript, "<end>");
    connection->in_body = false;
    http_reader_reset(&connection->reader, connection->type);
    return result;
}

/* False once the connection would be closed. */
static bool take_piece(struct connection *connection, struct http_input input)
{
    while (connection->in_body || input.length > 0) {
        bool was_in_body = connection->in_body;
        enum http_read result =
            was_in_body ? take_body(connection, &input) : take_head(connection, &input);
        if (result == HTTP_READ_MORE) {
            INVARIANT(input.length == 0);
            break;
        }
        if (result != HTTP_READ_DONE) {
            INVARIANT(result != HTTP_READ_INVALID || connection->reader.fault);
            buffer_append_text(&connection->transcript, "<refused>");
            return false;
        }
        if (was_in_body && !connection->keep_alive)
            return false;
    }
    return true;
}

static struct buffer transcribe(struct slice bytes, llhttp_type_t type, enum cutting cutting)
{
    struct connection connection = {.type = type, .checks_heads = cutting == CUT_NOWHERE};
    struct cutter cutter = cutter_open(bytes, cutting);
    struct slice piece;

    http_reader_reset(&connection.reader, type);
    for (bool open = true; open && cutter_next(&cutter, &piece);)
        open = take_piece(&connection, (struct http_input){cutter.piece, piece.length});

    cutter_close(&cutter);
    http_reader_free(&connection.reader);
    return connection.transcript;
}

static void check_framing(struct slice bytes, llhttp_type_t type)
{
    struct buffer expected = transcribe(bytes, type, CUT_NOWHERE);
    for (enum cutting cutting = CUT_FINELY; cutting < CUTTING_COUNT; cutting++) {
        struct buffer transcript = transcribe(bytes, type, cutting);
        INVARIANT(buffers_equal(&transcript, &expected));
        buffer_free(&transcript);
    }
    buffer_free(&expected);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice bytes = {(const char *)data, size};
    check_framing(bytes, HTTP_REQUEST);
    check_framing(bytes, HTTP_RESPONSE);

    struct slice line = slice_cut(&bytes, '\n');
    char *copy = exact_copy(line);
    check_path((struct slice){copy, line.length});
    check_url((struct slice){copy, line.length});
    free(copy);
    return 0;
}
