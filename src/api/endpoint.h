/* Which paths are inference, and what the router knows of each. */
#pragma once

#include "api/decoder.h"
#include "base/slice.h"

enum {
    PATH_BYTES_MAX = 2048
};

/* How a body says how many tokens to generate. */
enum output_limit {
    LIMIT_NONE, /* Nothing is generated, so there is no decode to split from the prefill. */
    LIMIT_MAX_TOKENS,
    LIMIT_MAX_OUTPUT_TOKENS,
    LIMIT_SAMPLING_PARAMS,
};

struct endpoint {
    const char *route;             /* A metric label: the path, or "other". */
    uint32_t prompt_fields;        /* FIELD_BIT of each member that can be part of the prompt. */
    bool prefills;                 /* False where the engine only tokenizes, and caches nothing. */
    const struct decoder *decoder; /* NULL if its replies are of no API that we know. */
    bool stores_responses;         /* Later requests may refer to what it returns. */
    enum output_limit output_limit;

    /* How to get its prompt's tokens. */
    bool is_chat;           /* Its `messages` are OpenAI's. */
    const char *text_field; /* The member that holds a plain prompt, or NULL. */
    unsigned render_bit;    /* Unique to it, if vLLM has a /render route beneath it; else zero. */
};

static inline const struct decoder *endpoint_decoder(const struct endpoint *endpoint)
{
    return endpoint->decoder ? endpoint->decoder : &decoder_plain;
}

/* Stands for every path whose body the router does not know. */
extern const struct endpoint endpoint_other;

/*
 * The path of a request target as a server would understand it: no query, escapes decoded, and no
 * empty, "." or ".." segments. Absent if it is no path, or too long for `storage`.
 */
struct slice path_normalise(struct slice target, char storage[PATH_BYTES_MAX]);

/*
 * What follows the first `depth` segments of a target that path_normalise took. Escapes are decoded
 * and nothing else is changed, since a URL or a model's name may hold "//".
 */
struct slice path_parameter(struct slice target, size_t depth, char storage[PATH_BYTES_MAX]);

/* The decoded value of the target's last query parameter of that name, cut to fit; or absent. */
struct slice query_find(struct slice target, const char *name, char storage[PATH_BYTES_MAX]);

/* For a normalised path. NULL means that it is not inference. */
const struct endpoint *endpoint_find(struct slice path);
