#include "common/argument.h"

#include <err.h>
#include <stdlib.h>

size_t argument_number(const char *name, const char *text, size_t min, size_t max)
{
    char *end;
    size_t value = strtoul(text, &end, 10);
    if (end == text || *end != '\0' || value < min || value > max)
        errx(EXIT_FAILURE, "%s must be a number from %zu to %zu, not '%s'", name, min, max, text);
    return value;
}
