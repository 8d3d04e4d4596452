/* Just enough of an HTTP/1.1 head to find where its body ends. Not a validating parser. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct head {
    size_t size;           /* Includes the blank line. */
    size_t content_length; /* Zero when the header is absent. */
    bool chunked;
};

/* Returns false until `data` holds a whole head. */
bool head_parse(struct head *head, const char *data, size_t size);
