#include "proxy/respond.h"

#include "api/errors.h"
#include "base/log.h"
#include "http/decompression.h"
#include "proxy/observe/observe.h"

#include <math.h>

static void begin(const struct request_id *id, struct client client, int status,
                  const char *content_type, const struct buffer *body, double retry_after_s,
                  struct slice header_lines)
{
    struct buffer headers = {.failed = body->failed};
    http_write_header(&headers, "x-request-id", slice_of(id->text));
    buffer_append(&headers, header_lines);
    if (status == 401)
        buffer_append_text(&headers, "www-authenticate: Bearer\r\n");
    if (status == 415)
        http_write_header(&headers, "accept-encoding", SLICE(CODINGS_ACCEPTED));
    if (status == 503 || status == 429)
        http_write_number_header(&headers, "retry-after", (uint64_t)MAX(ceil(retry_after_s), 1));
    http_write_header(&headers, "content-type", slice_of(content_type));
    client.methods->head(client.self,
                         &(struct client_head){status, NO_SLICE, &headers, (int64_t)body->length});
    buffer_free(&headers);
}

void respond_begin(const struct request_id *id, struct client client, int status,
                   const char *content_type, const struct buffer *body)
{
    begin(id, client, status, content_type, body, 0, NO_SLICE);
}

/* For a request that never came to the proxy, whose line in the access log is also due. */
static struct request_id identify(struct proxy *proxy, struct http_exchange *exchange, int status)
{
    struct request_id id;
    request_id_assign(&id, http_exchange_request(exchange), proxy->router->options, &proxy->random);
    observe_own_route(proxy, exchange, id.text, status);
    return id;
}

void respond_as(const struct request_id *id, struct client client, int status,
                const char *content_type, struct buffer *body)
{
    respond_begin(id, client, status, content_type, body);
    client.methods->end(client.self, buffer_slice(body));
    buffer_free(body);
}

void respond(struct proxy *proxy, struct http_exchange *exchange, int status,
             const char *content_type, struct buffer *body)
{
    struct request_id id = identify(proxy, exchange, status);
    respond_as(&id, http_client(exchange), status, content_type, body);
}

void respond_open(struct proxy *proxy, struct http_exchange *exchange, const char *content_type,
                  size_t length)
{
    struct request_id id = identify(proxy, exchange, 200);
    respond_begin(&id, http_client(exchange), 200, content_type,
                  &(struct buffer){.length = length});
}

void respond_error(struct proxy *proxy, struct http_exchange *exchange, int status,
                   const char *message)
{
    struct request_id id = identify(proxy, exchange, status);
    respond_error_as(&id, http_client(exchange), status, message);
}

void respond_to_nobody(struct proxy *proxy, struct http_exchange *exchange)
{
    identify(proxy, exchange, 0);
}

void respond_error_as(const struct request_id *id, struct client client, int status,
                      const char *message)
{
    respond_refusal_as(id, client, status, message, 0, NO_SLICE);
}

void respond_refusal_as(const struct request_id *id, struct client client, int status,
                        const char *message, double retry_after_s, struct slice header_lines)
{
    log_debug("request %s answered with %d: %s", id->text, status, message);

    struct buffer body = {0};
    api_write_error(&body, &(struct api_error){status, message, id->text});
    begin(id, client, status, "application/json", &body, retry_after_s, header_lines);
    client.methods->end(client.self, buffer_slice(&body));
    buffer_free(&body);
}
