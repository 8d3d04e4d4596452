/* A reply about the whole fleet. It can take milliseconds to write, so a helper thread does it. */
#pragma once

#include "proxy/proxy.h"

/* Runs on the helper, and so must not read the options, which a reload can change meanwhile. */
typedef void report_writer(struct router *router, const struct fleet_view *view,
                           const struct tenant_list *tenants, struct buffer *out);

/* Takes `opening`, to which `write` adds, and the tenants that the caller may be told of. */
void report_serve(struct proxy *proxy, struct http_exchange *exchange, const char *content_type,
                  struct buffer opening, struct tenant_list tenants, report_writer *write);
