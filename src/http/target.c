/* What a request's first line and Host header say: its method, its target and whom it addresses. */
#include "http/exchange.h"

#include <ctype.h>

static size_t count_hosts(struct slice lines)
{
    size_t count = 0;
    for (struct http_header header; http_next_header(&lines, &header);)
        count += slice_is_caseless(header.name, "host");
    return count;
}

static bool skip_scheme(struct slice *target)
{
    struct slice rest = *target;
    struct slice scheme = slice_cut(&rest, ':');
    if ((!slice_is_caseless(scheme, "http") && !slice_is_caseless(scheme, "https")) ||
        !slice_skip(&rest, "//"))
        return false;
    *target = rest;
    return true;
}

/* Rewrites the head with the URL's host in Host, so that no later check can go by the wrong one. */
static bool move_host(struct http_request *request, struct slice host, struct slice path)
{
    struct http_head *head = &request->head;
    struct buffer text = {0};
    buffer_append(&text, request->method);
    buffer_append_text(&text, slice_starts_with(path, "/") ? " " : " /");
    buffer_append(&text, path);
    size_t target_end = text.length;
    buffer_append_text(&text, head->version_1_0 ? " HTTP/1.0\r\n" : " HTTP/1.1\r\n");

    size_t headers_start = text.length;
    http_write_header(&text, "host", host);
    struct http_header header;
    for (struct slice lines = head->headers; http_next_header(&lines, &header);) {
        if (!slice_is_caseless(header.name, "host"))
            buffer_append(&text, header.line);
    }
    if (text.failed) {
        buffer_free(&text);
        return false;
    }

    buffer_free(&head->text);
    head->text = text;
    head->start_line = slice_trim(slice_first(buffer_slice(&text), headers_start));
    head->headers = slice_after(buffer_slice(&text), headers_start);
    head->names |= http_name_bit(SLICE("host"));
    request->method.data = text.data;
    request->target = slice_between(slice_end(request->method) + 1, text.data + target_end);
    return true;
}

/* The router serves a URL as its own, whatever host that names, and never connects to the host. */
static int read_absolute_form(struct http_request *request, struct slice rest, const char **cause)
{
    struct slice host = {rest.data, 0};
    while (host.length < rest.length && !strchr("/?", rest.data[host.length]))
        host.length++;

    *cause = "malformed HTTP request: the target's URL must have a host, and no user name";
    if (host.length == 0 || !slice_has_only(host, isalnum, "-._~%:[]"))
        return 400;
    *cause = "the router is out of memory";
    return move_host(request, host, slice_after(rest, host.length)) ? 0 : 503;
}

static bool opens_websocket(const struct http_request *request)
{
    const struct http_head *head = &request->head;
    return http_head_find(head, "upgrade").data && slice_is(request->method, "GET") &&
           !head->version_1_0 && (head->length == HTTP_LENGTH_UNDECLARED || head->length == 0) &&
           http_names_websocket(head->headers);
}

int request_read_target(struct http_request *request, const char **cause)
{
    struct slice line = request->head.start_line;
    request->method = slice_cut(&line, ' ');
    line = slice_trim(line);
    request->target = slice_cut(&line, ' ');
    request->is_websocket = opens_websocket(request);

    size_t hosts = count_hosts(request->head.headers);
    *cause = "malformed HTTP request: it must have exactly one Host header";
    if (hosts > 1 || (hosts == 0 && !request->head.version_1_0))
        return 400;

    struct slice rest = request->target;
    bool is_absolute = !slice_starts_with(rest, "/") && skip_scheme(&rest);
    return is_absolute ? read_absolute_form(request, rest, cause) : 0;
}
