#include "api/endpoint.h"

#include "api/fields.h"
#include "base/url.h"

#define CHAT (FIELD_BIT(TOOLS) | FIELD_BIT(FUNCTIONS) | FIELD_BIT(DOCUMENTS) | FIELD_BIT(MESSAGES))
#define MESSAGES (FIELD_BIT(TOOLS) | FIELD_BIT(SYSTEM) | FIELD_BIT(MESSAGES))
#define RESPONSES (FIELD_BIT(TOOLS) | FIELD_BIT(INSTRUCTIONS) | FIELD_BIT(INPUT))
#define GENERATE (FIELD_BIT(TEXT) | FIELD_BIT(PROMPT) | FIELD_BIT(INPUT_IDS))
#define POOLING (FIELD_BIT(INPUT) | FIELD_BIT(MESSAGES))
#define RERANK (FIELD_BIT(QUERY) | FIELD_BIT(DOCUMENTS))
#define SCORE (FIELD_BIT(TEXT_1) | FIELD_BIT(TEXT_2) | FIELD_BIT(QUERIES) | FIELD_BIT(DOCUMENTS))
#define TOKENIZE (CHAT | FIELD_BIT(PROMPT) | FIELD_BIT(CONTENT))

static const struct endpoint endpoints[] = {
    {"/v1/chat/completions", CHAT, .prefills = true, .is_chat = true, .render_bit = 1,
     .decoder = &decoder_completions, .output_limit = LIMIT_MAX_TOKENS},
    {"/v1/completions", FIELD_BIT(PROMPT), .prefills = true, .text_field = "prompt",
     .render_bit = 2, .decoder = &decoder_completions, .output_limit = LIMIT_MAX_TOKENS},
    {"/v1/responses", RESPONSES, .prefills = true, .stores_responses = true, .render_bit = 4,
     .decoder = &decoder_responses, .output_limit = LIMIT_MAX_OUTPUT_TOKENS},
    {"/v1/messages", MESSAGES, .prefills = true, .decoder = &decoder_messages,
     .output_limit = LIMIT_MAX_TOKENS},
    {"/v1/messages/count_tokens", MESSAGES, .decoder = &decoder_messages},
    {"/generate", GENERATE, .prefills = true, .text_field = "text",
     .output_limit = LIMIT_MAX_TOKENS},
    {"/inference/v1/generate", FIELD_BIT(TOKEN_IDS), .prefills = true,
     .output_limit = LIMIT_SAMPLING_PARAMS},
    {"/v1/embeddings", POOLING, .prefills = true, .text_field = "input"},
    {"/pooling", POOLING, .prefills = true},
    {"/classify", POOLING, .prefills = true},
    {"/v1/rerank", RERANK, .prefills = true},
    {"/v2/rerank", RERANK, .prefills = true},
    {"/rerank", RERANK, .prefills = true},
    {"/v1/score", SCORE, .prefills = true},
    {"/score", SCORE, .prefills = true},
    {"/tokenize", TOKENIZE, .prefills = false},
    {"/detokenize", FIELD_BIT(TOKENS), .prefills = false},
    {"/v1/audio/speech", FIELD_BIT(INSTRUCTIONS) | FIELD_BIT(INPUT), .prefills = true},
    {"/v1/audio/transcriptions", FIELD_BIT(PROMPT), .prefills = true},
    {"/v1/audio/translations", FIELD_BIT(PROMPT), .prefills = true},
    {"/v1/images/generations", FIELD_BIT(PROMPT), .prefills = true},
    {"/v1/images/edits", FIELD_BIT(PROMPT), .prefills = true},
};

const struct endpoint endpoint_other = {"other", ALL_PROMPT_FIELDS, .prefills = true,
                                        .output_limit = LIMIT_MAX_TOKENS};

/*
 * The engines' control routes that lie under the proxied prefixes, each with whatever is beneath
 * it. Their other control routes are outside those prefixes, and so need no row.
 */
static const char *const control_paths[] = {
    /* vLLM 0.36.0. */
    "/v1/load_lora_adapter",
    "/v1/unload_lora_adapter",
    "/v1/fault_tolerance",
    "/inference/v1/abort_requests",

    /* SGLang 1.0.1, when it serves a diffusion model. */
    "/v1/set_lora",
    "/v1/merge_lora_weights",
    "/v1/unmerge_lora_weights",
    "/v1/list_loras",
};

const struct endpoint *endpoint_find(struct slice path)
{
    for (size_t i = 0; i < COUNT_OF(endpoints); i++) {
        if (slice_is(path, endpoints[i].route))
            return &endpoints[i];
    }
    for (size_t i = 0; i < COUNT_OF(control_paths); i++) {
        if (slice_is_caseless(slice_first(path, strlen(control_paths[i])), control_paths[i]))
            return NULL;
    }
    if (slice_starts_with(path, "/v1/") || slice_starts_with(path, "/inference/"))
        return &endpoint_other;
    return NULL;
}

/* Drops the segment that ends `path`, with its slash, if it leads nowhere; ".." takes two. */
static size_t settle_segment(const char *path, size_t length)
{
    struct slice whole = {path, length};
    if (slice_ends_with(whole, "/"))
        return length - 1;
    if (slice_ends_with(whole, "/."))
        return length - 2;
    if (!slice_ends_with(whole, "/.."))
        return length;
    const char *parent = memrchr(path, '/', length - 3);
    return parent ? (size_t)(parent - path) : 0;
}

struct slice path_normalise(struct slice target, char storage[PATH_BYTES_MAX])
{
    struct slice rest = slice_cut(&target, '?');

    /* Servers disagree on whether a # ends the path, so no judgement of one would hold. */
    if (!slice_starts_with(rest, "/") || rest.length > PATH_BYTES_MAX ||
        memchr(rest.data, '#', rest.length))
        return NO_SLICE;

    size_t length = 0;
    while (rest.length > 0) {
        char byte = url_take_decoded(&rest);
        if (byte == '/')
            length = settle_segment(storage, length);
        storage[length++] = byte;
    }
    length = settle_segment(storage, length);
    return length > 0 ? (struct slice){storage, length} : SLICE("/");
}

static struct slice decode(struct slice rest, char storage[PATH_BYTES_MAX])
{
    size_t length = 0;
    while (rest.length > 0 && length < PATH_BYTES_MAX)
        storage[length++] = url_take_decoded(&rest);
    return (struct slice){storage, length};
}

struct slice path_parameter(struct slice target, size_t depth, char storage[PATH_BYTES_MAX])
{
    struct slice rest = slice_cut(&target, '?');
    while (depth > 0 && rest.length > 0)
        depth -= slice_cut(&rest, '/').length > 0;
    return decode(rest, storage);
}

struct slice query_find(struct slice target, const char *name, char storage[PATH_BYTES_MAX])
{
    struct slice found = NO_SLICE;
    for (slice_cut(&target, '?'); target.length > 0;) {
        struct slice value = slice_cut(&target, '&');
        if (slice_is(slice_cut(&value, '='), name))
            found = value;
    }
    return found.data ? decode(found, storage) : NO_SLICE;
}
