/* Replies that the router makes itself. Each carries a request id. */
#pragma once

#include "proxy/proxy.h"
#include "proxy/request_id.h"

/* Ends the exchange, and frees `body`. */
void respond(struct proxy *proxy, struct http_exchange *exchange, int status,
             const char *content_type, struct buffer *body);

/* Ends the exchange with an OpenAI-shaped error. */
void respond_error(struct proxy *proxy, struct http_exchange *exchange, int status,
                   const char *message);

/* The same two, for a request that has its id already. */
void respond_as(const struct request_id *id, struct http_exchange *exchange, int status,
                const char *content_type, struct buffer *body);
void respond_error_as(const struct request_id *id, struct http_exchange *exchange, int status,
                      const char *message);
