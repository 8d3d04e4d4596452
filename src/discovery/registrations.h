/* Prefill and decode engines that announce themselves over ZeroMQ, and leave by falling silent. */
#pragma once

#include "control/control.h"

/* Start it after the engines that the options name, so that it can tell them from its own. */
extern const struct control_part registrations_part;
