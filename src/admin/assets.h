/* The files of admin/page/, which the build puts into the program. */
#pragma once

#include "base/slice.h"

struct asset {
    const char *name;
    struct slice bytes;
};

/* Ends with one that has no name. */
extern const struct asset assets[];
