/* Learns from Mooncake's bootstrap servers the id by which a decode engine finds a prefill rank. */
#pragma once

#include "control/control.h"

extern const struct control_part bootstrap_part;
