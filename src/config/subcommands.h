/* What the subcommands that bring their own engines do with the router's flags. */
#pragma once

#include "config/options.h"

/* Drops the flags that are not simulated, with a warning for each, and completes the options. */
bool options_complete_for_simulation(struct options *options, int count,
                                     const char *const *arguments, struct problem *problem);

/* Refuses flags that name engines or policies, and adds the flags that the demo implies. */
bool options_prepare_for_demo(struct options *options, bool split, struct problem *problem);

/* Whether none of the router's flags was given. */
bool options_are_untouched(const struct options *options);
