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

/* Set the first two members, and leave the rest zero. */
struct usage_reader {
    const char *envelope; /* From the API's decoder, for a stream. */
    bool reads_events;
    struct usage usage;

    /* How far the reader has got in the JSON text. */
    uint32_t depth;
    uint32_t usage_depth; /* Zero outside the usage object. */
    bool in_envelope;
    bool in_string;
    bool is_escaped;
    uint8_t name_length;
    char name[10];       /* The start of the last string, while only a colon has followed it. */
    struct buffer carry; /* The start of a usage object that the last piece cut short. */
};

void usage_read(struct usage_reader *reader, struct slice piece);
void usage_reader_free(struct usage_reader *reader);

/* Takes `text` up to the end of the next usage object, and returns that object or else absent. */
struct slice usage_next_object(struct usage_reader *reader, struct slice *text);

/* A quick test that most events pass by. False means that this whole text holds no usage. */
bool may_hold_usage(struct slice text);
