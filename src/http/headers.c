#include "http/headers.h"

bool http_next_header(struct slice *lines, struct http_header *header)
{
    if (lines->length == 0)
        return false;
    struct slice rest = slice_cut(lines, '\n');
    header->line = (struct slice){rest.data, rest.length + 1};
    header->name = slice_cut(&rest, ':');
    header->value = slice_trim(rest);
    return true;
}

struct slice http_find_header(struct slice lines, const char *name)
{
    struct slice wanted = slice_of(name);
    while (lines.length > 0) {
        struct slice line = slice_cut(&lines, '\n');
        if (line.length > wanted.length && line.data[wanted.length] == ':' &&
            slice_equal_caseless(slice_first(line, wanted.length), wanted))
            return slice_trim(slice_after(line, wanted.length + 1));
    }
    return NO_SLICE;
}

bool http_is_media_type(struct slice content_type, const char *type)
{
    return slice_is_caseless(slice_trim(slice_cut(&content_type, ';')), type);
}

static bool is_hop_by_hop(struct slice name)
{
    return slice_is_caseless(name, "connection") || slice_is_caseless(name, "content-length") ||
           slice_is_caseless(name, "transfer-encoding") || slice_is_caseless(name, "keep-alive") ||
           slice_is_caseless(name, "proxy-connection") || slice_is_caseless(name, "te") ||
           slice_is_caseless(name, "proxy-authenticate") || slice_is_caseless(name, "trailer") ||
           slice_is_caseless(name, "proxy-authorization") || slice_is_caseless(name, "upgrade");
}

/* A Connection header may declare any other header hop-by-hop. The reader bounds their length. */
static struct slice gather_nominations(struct slice lines, char storage[HTTP_CONNECTION_BYTES_MAX])
{
    char *end = storage;
    struct http_header header;
    while (http_next_header(&lines, &header)) {
        if (slice_is_caseless(header.name, "connection") && !is_hop_by_hop(header.value) &&
            header.value.length < (size_t)(storage + HTTP_CONNECTION_BYTES_MAX - end)) {
            end = mempcpy(end, header.value.data, header.value.length);
            *end++ = ',';
        }
    }
    return slice_between(storage, end);
}

static bool is_nominated(struct slice name, struct slice nominations)
{
    while (nominations.length > 0) {
        if (slice_equal_caseless(slice_trim(slice_cut(&nominations, ',')), name))
            return true;
    }
    return false;
}

void http_forward_headers(struct buffer *out, struct slice lines, const char *const *dropped)
{
    char storage[HTTP_CONNECTION_BYTES_MAX];
    struct slice nominations = gather_nominations(lines, storage);
    struct http_header header;
    while (http_next_header(&lines, &header)) {
        bool passes = !is_hop_by_hop(header.name) && !is_nominated(header.name, nominations);
        for (const char *const *name = dropped; passes && *name; name++)
            passes = !slice_is_caseless(header.name, *name);
        if (passes)
            buffer_append(out, header.line);
    }
}

void http_write_header(struct buffer *out, const char *name, struct slice value)
{
    buffer_append_text(out, name);
    buffer_append_text(out, ": ");
    size_t start = out->length;
    buffer_append(out, value);
    for (size_t i = start; i < out->length; i++) {
        if ((unsigned char)out->data[i] < ' ' || out->data[i] == 0x7f)
            out->data[i] = ' ';
    }
    buffer_append_text(out, "\r\n");
}

void http_write_number_header(struct buffer *out, const char *name, uint64_t value)
{
    buffer_append_text(out, name);
    buffer_append_text(out, ": ");
    buffer_append_unsigned(out, value);
    buffer_append_text(out, "\r\n");
}

void http_write_bearer(struct buffer *out, const char *token)
{
    buffer_printf(out, "authorization: Bearer %s\r\n", token);
}
