/* A simulated engine's /metrics page. It may share a process with a router, but not its series. */
#pragma once

#include "base/buffer.h"
#include "sim/engine.h"

void sim_write_vllm_metrics(struct buffer *out, const struct sim_settings *settings,
                            const struct sim_stats *stats);
