/* production-stack's health checks: a tiny real request to each declared model on each engine. */
#pragma once

#include "control/control.h"

extern const struct control_part model_probes_part;
