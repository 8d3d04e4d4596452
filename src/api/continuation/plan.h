/* Whether a reply can be continued, and the request that asks an engine for the rest of it. */
#pragma once

#include "api/continuation/transcript.h"
#include "base/engine_make.h"

/* vLLM and SGLang take reasoning that is still open only as text, behind the model's own tag. */
#define REASONING_TAG "<think>"

struct plan {
    enum stream_api api;
    enum engine_make make; /* Of the engine that was writing the reply. */
    unsigned makes;        /* Those that understand the new request. */

    struct buffer texts[CHANNEL_COUNT]; /* What the client has, without escapes. */
    enum channel channel;               /* That of the last text. */
    bool has_finished;
    bool was_cut_short;
    bool has_usage;

    /*
     * The end of the last text, which is left out of the prompt for the engine to write again.
     * Templates trim white space, tokenizers merge it with what follows, and an engine finds a stop
     * string only in its own output.
     */
    size_t overlap_bytes;

    struct buffer stops; /* Slices, each after its length. */
    uint64_t tokens_max; /* Zero if there is no limit. */
    uint64_t tokens_min;
    bool has_token_prompt;

    /* The caller fills these in, for the texts that plan_handed_text gives. */
    uint32_t tokens[CHANNEL_COUNT];
    struct buffer ids; /* Of uint32_t, for the last text; empty if they are unknown. */
};

/* The makes that can continue a reply in that API. */
unsigned plan_makes(enum stream_api api);

/* Free the plan whatever the result. */
enum obstacle plan_make(struct plan *plan, const struct transcript *transcript, struct slice body,
                        enum engine_make make);
void plan_free(struct plan *plan);

/* The text that becomes part of the prompt. */
struct slice plan_handed_text(const struct plan *plan, enum channel channel);

/* Whether the request will hold REASONING_TAG, which must then be a token of the model. */
bool plan_uses_tag(const struct plan *plan);

/* The tokens that were output and are now prompt. */
uint32_t plan_handed_tokens(const struct plan *plan);

/* The reply has all its text, so an engine is asked only for its usage and its ending. */
bool plan_is_spent(const struct plan *plan);

/* `body` is the one that the plan was made from. */
void plan_write_request(const struct plan *plan, struct slice body, struct buffer *out);

/* For plan.c and plan_request.c. */

/* The members that limit a reply's tokens, of which the first that is set counts. */
extern const char *const plan_limit_names[4];

/* The member that holds the prompt. */
const char *plan_prompt_name(enum stream_api api);

/* The conversation's last message if that is the assistant's, or else absent. */
struct json plan_assistants_turn(struct json messages);

/* A completion's prompt, out of its list if it is the only one there. */
struct json plan_single_prompt(struct json prompt);
