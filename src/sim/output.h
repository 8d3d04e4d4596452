/*
 * What a simulated engine says. A reply opens with a fixed sentence, and each later word depends on
 * the prompt and on the word's position. A prompt that ends with the beginning of its own reply
 * gets the rest of that reply, as from a real model under greedy sampling.
 */
#pragma once

#include "base/buffer.h"

struct sim_output_rules {
    uint32_t tokens_max; /* At least one. */
    uint32_t tokens_min; /* Neither the reply's own end nor a stop string counts before this. */
    bool ignores_end;    /* The reply goes on after its first sentence. */
    const struct slice *stops;
    size_t stop_count;
};

enum sim_ending {
    SIM_ENDING_LIMIT,
    SIM_ENDING_NATURAL,
    SIM_ENDING_STOP_STRING,
};

/* A whole reply, made before its first token is due. Its text needs no escaping in JSON. */
struct sim_output {
    uint32_t tokens;
    enum sim_ending ending;
    struct slice stop; /* The stop string that ended the reply. It borrows `text`. */

    struct buffer text;
    struct buffer sent_lengths; /* For each token, a uint32_t: how much text is out after it. */
};

/* The end of a prompt that is the beginning of its own reply. */
struct sim_said {
    size_t bytes;
    uint32_t tokens;
};

struct sim_said sim_find_said(struct slice prompt);

/* For the beginning of a reply without its prompt. Zero means that the text is something else. */
uint32_t sim_count_reply_tokens(struct slice text);

/* False means out of memory. Either way the caller frees the output. */
bool sim_output_make(struct sim_output *output, struct slice prompt,
                     const struct sim_output_rules *rules);

/* The text that the tokens from `first` up to, but not including, `end` add to the reply. */
struct slice sim_output_text(const struct sim_output *output, uint32_t first, uint32_t end);

void sim_output_free(struct sim_output *output);
