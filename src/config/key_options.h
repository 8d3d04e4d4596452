/* The options that hold or name the router's own keys, read apart from all the others. */
#pragma once

#include "config/options.h"

/*
 * Starts from all zeros, and passes over every fault. Sets `is_known` for each such option, unless
 * the file is too broken to tell whether it still gives that option. Call options_free afterwards.
 */
void key_options_read(struct options *options, int count, const char *const *arguments,
                      bool is_known[OPTION_COUNT]);

void key_options_exchange(struct options *live, struct options *other,
                          const bool is_known[OPTION_COUNT]);

/*
 * For the options that are not known: empties each key that came from the file, and that the file's
 * text no longer holds outside a comment. A blank file is being written, and empties none.
 */
void key_options_drop_erased(struct options *live, const bool is_known[OPTION_COUNT]);
