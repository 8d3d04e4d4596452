/* The routes that the router answers itself. Each ends the exchange, at once or later. */
#pragma once

#include "proxy/proxy.h"

void admin_health(struct proxy *proxy, struct http_exchange *exchange);
void admin_liveness(struct proxy *proxy, struct http_exchange *exchange);
void admin_readiness(struct proxy *proxy, struct http_exchange *exchange);
void admin_models(struct proxy *proxy, struct http_exchange *exchange);
void admin_drain(struct proxy *proxy, struct http_exchange *exchange);
void admin_resume(struct proxy *proxy, struct http_exchange *exchange);

/* False, with the exchange untouched, if no healthy engine is known to serve it. */
bool admin_model(struct proxy *proxy, struct http_exchange *exchange);

void admin_metrics(struct proxy *proxy, struct http_exchange *exchange);
