/* The manual page, which is the text of `help all` in roff, and so never differs from it. */
#pragma once

#include "base/buffer.h"

void manual_write(struct slice help, struct buffer *out);
