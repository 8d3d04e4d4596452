/* Command-line numbers. */
#pragma once

#include <stddef.h>

/* Exits with a message naming `name` unless `text` is a whole number from `min` to `max`. */
size_t argument_number(const char *name, const char *text, size_t min, size_t max);
