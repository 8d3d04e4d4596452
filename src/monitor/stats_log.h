/* The --log-stats option: a line on each engine from time to time. */
#pragma once

#include "control/control.h"

extern const struct control_part stats_log_part;
