/* Joins a connection's exchange to a request, as the request's client. */
#include "proxy/request.h"

#include "proxy/clients.h"
#include "proxy/respond.h"

static void write_head(void *exchange, const struct client_head *head)
{
    struct buffer *out = http_reply_begin(exchange, head->status, head->reason);
    buffer_append(out, buffer_slice(head->headers));
    out->failed |= head->headers->failed;
    http_reply_end_head(exchange, head->length);
}

static bool write_text(void *exchange, struct slice text)
{
    return http_reply_write(exchange, &text, 1);
}

static void end(void *exchange, struct slice text)
{
    http_reply_end(exchange, &text, 1);
}

static void cut_off(void *exchange)
{
    http_reply_abort(exchange);
}

struct client http_client(struct http_exchange *exchange)
{
    static const struct client_methods methods = {write_head, write_text, end, cut_off};
    return (struct client){&methods, exchange};
}

void proxy_serve(struct proxy *proxy, struct http_exchange *exchange,
                 const struct endpoint *endpoint, bool is_dry_run)
{
    static const struct http_exchange_events events = {request_client_left, request_client_drained,
                                                       request_expire};
    struct tenant *tenant;
    if (!client_find_tenant(proxy, exchange, &tenant))
        return;
    struct request *request = request_create(proxy, http_client(exchange), endpoint, is_dry_run);
    if (!request) {
        tenant_release(tenant);
        respond_error(proxy, exchange, 503, "the router is out of memory");
        return;
    }

    request->tenant = tenant;
    struct http_request incoming = http_exchange_take_request(exchange);
    if (proxy->router->access_log)
        request->observed.access_line =
            access_log_begin(proxy->router->access_log, exchange, &incoming);
    http_exchange_watch(exchange, &events, request);
    request_start(request, &incoming);
}
