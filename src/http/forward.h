#pragma once

#include "http/reader.h"

/*
 * Appends the header lines that a proxy passes on: all but hop-by-hop headers, the framing, and the
 * names in `dropped`, which ends with NULL.
 */
void http_forward_headers(struct buffer *out, const struct http_head *head,
                          const char *const *dropped);
