/* Asks LMCache's coordinator for its cache servers, and notes which one each engine uses. */
#pragma once

#include "control/control.h"

extern const struct control_part cache_servers_part;
