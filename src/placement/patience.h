/*
 * Learns the timeout of a model's clients. People give up at all sorts of moments, so only several
 * departures after much the same time count as a timeout. All of it needs the placement lock.
 */
#pragma once

#include "fleet/traffic.h"

#include <stdbool.h>

/* Returns whether this departure was at the timeout. */
bool patience_note_departure(struct patience *patience, double waited_s, double now_s);

/* Zero unless clients have lately been timing out. */
double patience_s(const struct patience *patience, double now_s);
