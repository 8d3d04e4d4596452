/* From the flags that `simulate` and `engines` share to the settings of one engine. */
#pragma once

#include "config/simulation.h"
#include "sim/engine.h"

/* `speed` applies unless --engine-speeds is given. */
bool engine_model_read(struct sim_settings *settings, const struct simulation_options *flags,
                       size_t position, double speed, struct problem *problem);
