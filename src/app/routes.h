/* Who answers which path. Each takes a `struct proxy` as its context. */
#pragma once

#include "http/server.h"

/* For the main listener, first with the head and then with the whole request. */
int routes_screen(void *context, struct http_exchange *exchange, const char **cause);
void routes_handle(void *context, struct http_exchange *exchange);

/* For the second listener. */
void routes_handle_metrics(void *context, struct http_exchange *exchange);

void routes_refuse(void *proxy, struct http_exchange *exchange, int status, const char *cause);
