/* The engines that the options name. */
#pragma once

#include "control/monitor.h"

/* Adds each to the fleet and has it watched. */
bool static_fleet_add(struct fleet *fleet, struct monitor *monitor, const struct options *options,
                      struct problem *problem);
