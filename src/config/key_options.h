/* The options that hold or name the router's own keys, read apart from all the others. */
#pragma once

#include "config/options.h"

/*
 * Reads into zeroed `options` and ignores all errors. Sets `is_known` for each key option, unless
 * the file is too broken to tell whether it still gives that option. Call options_free afterwards.
 */
void key_options_read(struct options *options, int count, const char *const *arguments,
                      bool is_known[OPTION_COUNT]);

void key_options_exchange(struct options *live, struct options *other,
                          const bool is_known[OPTION_COUNT]);

/*
 * Where the file is too broken to parse, revokes each of its keys that no longer appears outside a
 * comment. A blank file revokes nothing, because an editor is probably still writing it.
 */
void key_options_drop_erased(struct options *live, const bool is_known[OPTION_COUNT]);
