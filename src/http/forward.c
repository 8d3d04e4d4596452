#include "http/forward.h"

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

static bool is_dropped(struct slice name, const char *const *dropped, uint64_t dropped_names)
{
    for (; *dropped && (dropped_names & http_name_bit(name)); dropped++) {
        if (slice_is_caseless(name, *dropped))
            return true;
    }
    return false;
}

void http_forward_headers(struct buffer *out, const struct http_head *head,
                          const char *const *dropped)
{
    char storage[HTTP_CONNECTION_BYTES_MAX];
    struct slice nominations = NO_SLICE;
    if (head->names & http_name_bit(SLICE("connection")))
        nominations = gather_nominations(head->headers, storage);

    uint64_t dropped_names = 0;
    for (const char *const *name = dropped; *name; name++)
        dropped_names |= http_name_bit(slice_of(*name));

    /* Each run of lines that pass is copied as one. */
    const char *run = head->headers.data;
    struct http_header header;
    for (struct slice lines = head->headers; http_next_header(&lines, &header);) {
        if (is_hop_by_hop(header.name) || is_nominated(header.name, nominations) ||
            is_dropped(header.name, dropped, dropped_names)) {
            buffer_append(out, slice_between(run, header.line.data));
            run = slice_end(header.line);
        }
    }
    buffer_append(out, slice_between(run, slice_end(head->headers)));
}
