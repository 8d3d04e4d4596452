/* The engines that the options name. */
#pragma once

#include "control/control.h"

extern const struct control_part static_fleet_part;
