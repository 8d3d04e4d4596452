/* The routes that the router answers itself. Each ends the exchange, at once or later. */
#pragma once

#include "proxy/proxy.h"

void admin_health(struct proxy *proxy, struct http_exchange *exchange);
void admin_models(struct proxy *proxy, struct http_exchange *exchange);
void admin_metrics(struct proxy *proxy, struct http_exchange *exchange);
