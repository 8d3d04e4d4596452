/* Which web pages may read the router's replies. */
#pragma once

#include "config/options.h"
#include "http/server.h"

/* If not, the engines answer for themselves, as behind production-stack's router. */
static inline bool cors_is_ours(const struct options *options)
{
    return options->dialect == DIALECT_VLLM_ROUTER || options->cors_origins.count > 0;
}

bool cors_is_preflight(const struct options *options, const struct http_request *request);

/* Appends the headers that the reply to this request needs, if any. */
void cors_write_headers(const struct options *options, const struct http_request *request,
                        struct buffer *out);
