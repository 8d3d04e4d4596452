/* Reads Prometheus text in place. */
#pragma once

#include "base/slice.h"

struct sample {
    struct slice name;
    struct slice labels; /* What follows the opening brace; absent if there is none. */
    struct slice value;
};

/* Takes the next sample from `page`, passing over comments and lines that are not samples. */
bool sample_next(struct slice *page, struct sample *sample);

/* Passes quickly over the lines next in `page` that have its name, as a histogram's buckets do. */
void sample_skip_namesakes(struct slice *page, const struct sample *sample);

/* The label's value with its escapes, or absent. */
struct slice sample_label(const struct sample *sample, const char *name);
