#pragma once

#include "base/json.h"

/* Lays out the reply of /kvroute/status for a terminal. */
void status_write_text(struct json status, struct buffer *out);
