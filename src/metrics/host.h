/* How much of the machine is in use, and how much of it by this process. */
#pragma once

#include "metrics/metrics.h"

/* Reads files, so it is not for a loop. */
void host_read(struct readings *readings);
