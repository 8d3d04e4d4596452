/* An engine for each address of a DNS name, such as that of a headless Service. */
#pragma once

#include "control/control.h"

extern const struct control_part dns_fleet_part;
