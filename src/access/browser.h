/*
 * Requests that a web page makes a browser send. They come from inside the user's network, so their
 * source address says nothing about who wrote the page.
 */
#pragma once

#include "config/options.h"
#include "http/server.h"

/* Whether --cors-allowed-origins has this origin, not counting a "*". */
bool origin_is_listed(const struct options *options, struct slice origin);

bool browser_is_cross_site(const struct http_request *request);

/*
 * Whether a browser has called the router by a name that the operator has not listed. The owner of
 * a name can point it at the router ("DNS rebinding"), and the owner's page is then same-origin.
 */
bool browser_uses_unlisted_name(const struct options *options, const struct http_request *request);

/* Whether a page may have sent the request, other than the router's own and the listed ones. */
bool browser_is_on_foreign_page(const struct options *options, const struct http_request *request);
