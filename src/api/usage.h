/* Picks token counts out of a reply as it passes, plain or streamed, without keeping it. */
#pragma once

#include "base/buffer.h"

struct usage {
    uint32_t prompt_tokens;
    uint32_t output_tokens;
    uint32_t cached_tokens;
    bool reported;
    bool cached_reported;
};

/* Starts as all zeros. */
struct usage_reader {
    struct usage usage;
    struct buffer carry; /* The start of a usage member that the last piece cut short. */
};

void usage_read(struct usage_reader *reader, struct slice piece);
void usage_reader_free(struct usage_reader *reader);

/* Takes the next whole usage object from `text`, or returns absent. */
struct slice usage_next_object(struct slice *text);
