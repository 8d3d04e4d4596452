/* The difference between the settings in force and those read for a reload. */
#pragma once

#include "config/options.h"

struct option_changes {
    bool has[OPTION_COUNT];
};

/*
 * Fails if a change needs a restart. Either way `fresh` then borrows every unchanged value from
 * `live`, so that those never move, and it must be freed with options_free_compared.
 */
bool options_compare(const struct options *live, struct options *fresh,
                     struct option_changes *changes, struct problem *problem);

/* No other thread may be reading a changed option. A second call undoes the first. */
void options_exchange(struct options *live, struct options *other,
                      const struct option_changes *changes);

void options_free_compared(struct options *other, const struct option_changes *changes);

/* `list` ends with OPTION_COUNT, or is NULL. */
bool option_changes_include(const struct option_changes *changes, const enum option *list);

/* Writes the changed keys, without their values, into an empty buffer. */
void option_changes_describe(const struct option_changes *changes, const struct options *options,
                             struct buffer *out);
