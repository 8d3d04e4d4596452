#include "base/invariant.h"

#include <stdio.h>
#include <stdlib.h>

void invariant_failed(const char *condition, const char *file, int line)
{
    /* Not through the log, whose writer would not outlive the abort. */
    fprintf(stderr, "kvroute: bug: %s does not hold at %s:%d\n", condition, file, line);
    abort();
}
