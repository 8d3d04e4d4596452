/* Follows the KV events that vLLM and SGLang publish, and keeps the exact index in step. */
#pragma once

#include "control/control.h"

extern const struct control_part kv_events_part;
