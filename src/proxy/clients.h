/* Which clients may send requests. With no keys and no validators, all but web pages may. */
#pragma once

#include "proxy/proxy.h"

/* From the head alone, so that a stranger's body is never buffered. Returns 0 or a status. */
int client_screen(struct router *router, struct http_exchange *exchange, const char **cause);

/* The part of that which applies where clients need no key. Returns 0 or a status. */
int client_screen_page(const struct router *router, const struct http_request *request,
                       const char **cause);

/*
 * For a request that passed. Gives a reference to its tenant, or NULL if it has none. False means
 * that the tenant's key was revoked while the body came, and the request has been refused.
 */
bool client_find_tenant(struct proxy *proxy, struct http_exchange *exchange,
                        struct tenant **tenant);

/* For a route that answers anyone: whether the caller may be told what clients are told. */
bool client_is_known(const struct router *router, const struct http_request *request);

/* For work that reaches the engines only later: false if they would evidently refuse its key. */
bool client_may_use_engines(const struct router *router, struct http_exchange *exchange);

/* Appends the header that has the request's key, if only an engine or a validator can judge it. */
void client_write_own_credential(const struct options *options, const struct http_request *request,
                                 struct buffer *out);

/* For such work: whether a key that the router once listed would still let a request in. */
bool client_key_is_in_force(const struct router *router, const struct key_digest *digest);

/* Appends the Authorization for a call made to an engine on the request's behalf, if it has one. */
void client_write_credential(const struct options *options, const struct http_request *request,
                             struct buffer *out);

/* For a request that passed. Calls `serve`, at once or when a validator agrees; or refuses it. */
void client_admit(struct proxy *proxy, struct http_exchange *exchange,
                  void (*serve)(struct proxy *proxy, struct http_exchange *exchange));
