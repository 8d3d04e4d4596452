/* The --engine-ranks option. */
#pragma once

#include "base/url.h"
#include "config/options.h"

bool engine_ranks_check(const struct options *options, struct problem *problem);
