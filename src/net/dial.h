/*
 * Makes one connection: resolves the host off the loop, tries its addresses in turn, and for an
 * https:// URL shakes hands with the first that answers.
 */
#pragma once

#include "base/url.h"
#include "net/failure.h"
#include "net/stream.h"

struct dial;

/* Ends the dial, and is never called from inside dial_start. `stream` is NULL on failure. */
typedef void dial_done(void *owner, struct stream *stream, enum call_failure failure,
                       const char *cause);

/* Borrows `url` until done or cancelled. NULL means out of memory. */
struct dial *dial_start(struct loop *loop, const struct url *url, double timeout_s, dial_done *done,
                        void *owner);
void dial_cancel(struct dial *dial); /* Accepts NULL. */
