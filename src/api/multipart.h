/* Walks a multipart/form-data body in place. */
#pragma once

#include "base/problem.h"
#include "base/slice.h"

enum {
    MULTIPART_BOUNDARY_MAX = 200
};

struct multipart {
    struct slice rest; /* Follows a delimiter. */
    char delimiter[MULTIPART_BOUNDARY_MAX + 4];
    size_t delimiter_length;
    const char *fault; /* Set when multipart_next stops early. */
};

struct multipart_part {
    struct slice name;
    struct slice content;
    bool is_file;
};

void multipart_open(struct multipart *form, struct slice content_type, struct slice body);

/* False at the end of the form, and on a fault. */
bool multipart_next(struct multipart *form, struct multipart_part *part);
