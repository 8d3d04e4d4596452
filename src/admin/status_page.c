/* The status page's own files. They hold no data: the page asks the admin routes for that. */
#include "admin/admin.h"

#include "admin/assets.h"
#include "proxy/respond.h"

static const char *type_of(struct slice name)
{
    if (slice_ends_with(name, ".html"))
        return "text/html; charset=utf-8";
    return slice_ends_with(name, ".css") ? "text/css; charset=utf-8"
                                         : "text/javascript; charset=utf-8";
}

static void serve_asset(struct proxy *proxy, struct http_exchange *exchange, struct slice name)
{
    const struct asset *asset = assets;
    while (asset->name && !slice_is(name, asset->name))
        asset++;
    if (!asset->name) {
        respond_error(proxy, exchange, 404, "the status page has no such file");
        return;
    }

    /* No other page may frame this one, or it could steer a click onto Drain. */
    buffer_append_text(http_exchange_headers(exchange),
                       "content-security-policy: default-src 'self'; img-src data:; "
                       "base-uri 'none'; form-action 'none'; frame-ancestors 'none'\r\n"
                       "x-content-type-options: nosniff\r\ncache-control: no-cache\r\n");
    struct buffer body = {0};
    buffer_append(&body, asset->bytes);
    respond(proxy, exchange, 200, type_of(name), &body);
}

void admin_page(struct proxy *proxy, struct http_exchange *exchange)
{
    struct slice target = http_exchange_request(exchange)->target;
    if (slice_ends_with(slice_cut(&target, '?'), "/")) {
        serve_asset(proxy, exchange, SLICE("index.html"));
        return;
    }

    /* The page's links are relative, so that it works under any prefix. */
    buffer_append_text(http_exchange_headers(exchange), "location: kvroute/\r\n");
    respond(proxy, exchange, 307, "text/plain", &(struct buffer){0});
}

void admin_page_asset(struct proxy *proxy, struct http_exchange *exchange)
{
    char storage[PATH_BYTES_MAX];
    serve_asset(proxy, exchange,
                path_parameter(http_exchange_request(exchange)->target, 2, storage));
}
