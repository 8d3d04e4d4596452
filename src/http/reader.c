#include "http/reader.h"

static int on_headers_complete(llhttp_t *parser)
{
    CONTAINER_OF(parser, struct http_reader, parser)->in_body = true;
    return HPE_PAUSED;
}

static int on_body(llhttp_t *parser, const char *data, size_t length)
{
    struct slice *body = &CONTAINER_OF(parser, struct http_reader, parser)->body;
    if (body->length == 0)
        body->data = data;
    else
        memmove((char *)slice_end(*body), data, length);
    body->length += length;
    return 0;
}

static int on_message_complete(llhttp_t *parser)
{
    CONTAINER_OF(parser, struct http_reader, parser)->complete = true;
    return HPE_PAUSED;
}

void http_reader_reset(struct http_reader *reader, llhttp_type_t type)
{
    static const llhttp_settings_t settings = {
        .on_headers_complete = on_headers_complete,
        .on_body = on_body,
        .on_message_complete = on_message_complete,
    };
    http_reader_free(reader);
    reader->in_body = false;
    reader->complete = false;
    llhttp_init(&reader->parser, type, &settings);
}

void http_reader_free(struct http_reader *reader)
{
    buffer_free(&reader->head_text);
}

/* Runs the parser to its next pause, and says which bytes that took. */
static bool advance(struct http_reader *reader, struct http_input *input, struct slice *taken)
{
    *taken = (struct slice){input->data, input->length};
    llhttp_errno_t result = llhttp_execute(&reader->parser, input->data, input->length);
    if (result == HPE_PAUSED) {
        *taken = slice_between(input->data, llhttp_get_error_pos(&reader->parser));
        llhttp_resume(&reader->parser);
    } else if (result != HPE_OK) {
        reader->fault = llhttp_get_error_reason(&reader->parser);
        return false;
    }
    input->data += taken->length;
    input->length -= taken->length;
    return true;
}

static enum http_read refuse(struct http_reader *reader, const char *fault)
{
    reader->fault = fault;
    return HTTP_READ_INVALID;
}

/* Lines are passed on as they came, so refuse any that the next hop might split differently. */
static enum http_read check_lines(struct http_reader *reader, struct slice lines, uint64_t *names)
{
    size_t connection_bytes = 0;
    size_t codings = 0;
    for (size_t count = 0; lines.length > 0; count++) {
        struct slice line = slice_cut(&lines, '\n');
        struct slice value = line;
        struct slice name = slice_cut(&value, ':');
        *names |= http_name_bit(name);
        if (slice_is_caseless(name, "connection"))
            connection_bytes += line.length;
        if (slice_is_caseless(name, "transfer-encoding") &&
            (codings++ > 0 || !slice_is_caseless(slice_trim(value), "chunked")))
            return refuse(reader, "Transfer-Encoding is not just chunked");
        if (count > 0 &&
            (name.length == 0 || slice_ends_with(name, " ") || slice_ends_with(name, "\t")))
            return refuse(reader, "a header's name is empty, or ends in white space");
        if (count > HTTP_HEADERS_MAX + 1 || connection_bytes > HTTP_CONNECTION_BYTES_MAX)
            return HTTP_READ_TOO_LARGE;
        if (line.length == 0 || memchr(line.data, '\r', line.length) != slice_end(line) - 1)
            return refuse(reader, "a line does not end with exactly CR LF");
        if (line.data[0] == ' ' || line.data[0] == '\t')
            return refuse(reader, "a header is folded over several lines");
    }
    return HTTP_READ_DONE;
}

static enum http_read finish_head(struct http_reader *reader, struct http_head *head)
{
    llhttp_t *parser = &reader->parser;
    struct slice lines = buffer_slice(&reader->head_text);
    uint64_t names = 0;
    enum http_read result = check_lines(reader, lines, &names);
    if (result != HTTP_READ_DONE)
        return result;
    if (parser->http_major != 1)
        return refuse(reader, "only HTTP/1.0 and HTTP/1.1 are spoken");
    if (parser->content_length > INT64_MAX)
        return refuse(reader, "Content-Length is out of range");
    if ((parser->flags & F_TRANSFER_ENCODING) &&
        (parser->http_minor == 0 || !(parser->flags & F_CHUNKED)))
        return refuse(reader, "Transfer-Encoding needs HTTP/1.1, and must be chunked");

    *head = (struct http_head){
        .text = reader->head_text,
        .start_line = slice_trim(slice_cut(&lines, '\n')),
        .names = names,
        .length = HTTP_LENGTH_UNDECLARED,
        .status = parser->status_code,
        .keep_alive = llhttp_should_keep_alive(parser),
        .version_1_0 = parser->http_minor == 0,
    };
    head->headers = slice_first(lines, lines.length - 2);
    if (parser->flags & F_CHUNKED)
        head->length = HTTP_LENGTH_CHUNKED;
    else if (parser->flags & F_CONTENT_LENGTH)
        head->length = (int64_t)parser->content_length;

    reader->head_text = (struct buffer){0};
    parser->upgrade = 0; /* An offer to switch protocols is declined by ignoring it. */
    return HTTP_READ_DONE;
}

enum http_read http_read_head(struct http_reader *reader, struct http_input *input,
                              struct http_head *head)
{
    /* Some clients end a body with a line break, which is no start of a message. */
    while (reader->head_text.length == 0 && input->length > 0 &&
           (input->data[0] == '\r' || input->data[0] == '\n')) {
        input->data++;
        input->length--;
    }

    struct slice taken;
    if (!advance(reader, input, &taken))
        return HTTP_READ_INVALID;
    if (reader->head_text.length + taken.length > HTTP_HEAD_BYTES_MAX)
        return HTTP_READ_TOO_LARGE;

    buffer_append(&reader->head_text, taken);
    if (reader->head_text.failed)
        return HTTP_READ_NO_MEMORY;
    return reader->in_body ? finish_head(reader, head) : HTTP_READ_MORE;
}

enum http_read http_read_body(struct http_reader *reader, struct http_input *input,
                              struct slice *body)
{
    struct slice taken;
    reader->body = NO_SLICE;
    bool valid = advance(reader, input, &taken);
    *body = reader->body;
    if (!valid)
        return HTTP_READ_INVALID;
    return reader->complete ? HTTP_READ_DONE : HTTP_READ_MORE;
}

void http_reader_expect_no_body(struct http_reader *reader)
{
    reader->parser.flags |= F_SKIPBODY;
}
