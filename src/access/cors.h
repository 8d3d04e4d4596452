/* Which web pages may read the router's replies. */
#pragma once

#include "config/options.h"
#include "http/server.h"

bool cors_is_preflight(const struct options *options, const struct http_request *request);

/* Appends the headers that the reply to this request needs, if any. */
void cors_write_headers(const struct options *options, const struct http_request *request,
                        struct buffer *out);
