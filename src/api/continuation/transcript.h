/* What a client has been sent of a stream, as far as another engine would need it to go on. */
#pragma once

#include "api/continuation/chunk.h"

enum {
    RECENT_DELTAS = 16
};

/* Set `api`, and leave the rest zero. */
struct transcript {
    enum stream_api api;
    enum obstacle obstacle; /* Once this is set, nothing more is read. */

    struct buffer texts[CHANNEL_COUNT]; /* As they stood inside JSON strings, with their escapes. */
    uint32_t deltas[CHANNEL_COUNT];     /* How many events have added to each. */
    uint32_t starts[RECENT_DELTAS]; /* A ring of where the latest of those began in their text. */
    bool is_in_text;                /* A block of text has been opened. */
    bool has_finished;              /* The finish reason has come. */
    bool was_cut_short;             /* That reason was the limit on tokens. */
    bool has_usage;                 /* The event with the final usage has come too. */

    struct buffer opening; /* The data of the first event that names the reply. */
    struct buffer item_id; /* Of a response's message, as JSON text. */
    uint64_t next_sequence_number;

    /* The last event of text that was parsed, less its text, which stood at `text_offset`. */
    struct buffer pattern;
    size_t text_offset;
    enum channel pattern_channel;
};

/* Takes in whole events up to the first error or abort, and returns the text from there on. */
struct slice transcript_read(struct transcript *transcript, struct slice events);

/* The events that added to a channel, less those wholly within so many of the reply's last bytes.
 */
uint32_t transcript_count_deltas(const struct transcript *transcript, enum channel channel,
                                 size_t left_out_bytes);

size_t transcript_bytes(const struct transcript *transcript);
void transcript_free(struct transcript *transcript);
