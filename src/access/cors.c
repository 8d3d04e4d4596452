#include "access/cors.h"

#include "access/browser.h"

bool cors_is_preflight(const struct options *options, const struct http_request *request)
{
    return slice_is(request->method, "OPTIONS") && options->answers_cors &&
           http_head_find(&request->head, "access-control-request-method").data;
}

/* What to tell the browser, or absent if that origin is not allowed. */
static struct slice allowed_origin(const struct options *options, struct slice origin)
{
    if (options->cors_origins.count == 0 || strings_contain(&options->cors_origins, "*"))
        return SLICE("*");
    return origin_is_listed(options, origin) ? origin : NO_SLICE;
}

void cors_write_headers(const struct options *options, const struct http_request *request,
                        struct buffer *out)
{
    struct slice headers = request->head.headers;
    struct slice origin =
        options->answers_cors ? http_head_find(&request->head, "origin") : NO_SLICE;
    if (!origin.data)
        return;

    buffer_append_text(out, "vary: origin\r\n");
    struct slice allowed = allowed_origin(options, origin);
    if (!allowed.data)
        return;
    http_write_header(out, "access-control-allow-origin", allowed);
    buffer_append_text(out, "access-control-expose-headers: x-request-id, retry-after\r\n");
    if (!cors_is_preflight(options, request))
        return;

    /* The official clients send headers of their own, so whatever is asked for is allowed. */
    struct slice wanted = http_find_header(headers, "access-control-request-headers");
    http_write_header(out, "access-control-allow-methods",
                      http_find_header(headers, "access-control-request-method"));
    if (wanted.data)
        http_write_header(out, "access-control-allow-headers", wanted);
    buffer_append_text(out, "access-control-max-age: 3600\r\n");
}
