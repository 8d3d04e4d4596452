/* Replies that the router makes itself. Each carries a request id. */
#pragma once

#include "proxy/client.h"
#include "proxy/proxy.h"
#include "proxy/request_id.h"

/* Ends the exchange, and frees `body`. */
void respond(struct proxy *proxy, struct http_exchange *exchange, int status,
             const char *content_type, struct buffer *body);

/* Only the head of a successful reply, whose body the caller writes. */
void respond_open(struct proxy *proxy, struct http_exchange *exchange, const char *content_type,
                  size_t length);

/* Ends the exchange with an OpenAI-shaped error. */
void respond_error(struct proxy *proxy, struct http_exchange *exchange, int status,
                   const char *message);

/* In place of those, as the client leaves before its answer. It only writes the access log. */
void respond_to_nobody(struct proxy *proxy, struct http_exchange *exchange);

/* For a request that has its id already, and whose owner sees to the access log. */
void respond_as(const struct request_id *id, struct client client, int status,
                const char *content_type, struct buffer *body);
void respond_error_as(const struct request_id *id, struct client client, int status,
                      const char *message);

/* The same, where it is known when a 429 or 503 is worth another try. */
void respond_refusal_as(const struct request_id *id, struct client client, int status,
                        const char *message, double retry_after_s, struct slice header_lines);

/* Only the head of such a reply, for an owner that ends the reply itself. */
void respond_begin(const struct request_id *id, struct client client, int status,
                   const char *content_type, const struct buffer *body);
