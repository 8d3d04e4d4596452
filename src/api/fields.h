/* The top-level members of a JSON request that the router reads. */
#pragma once

#include "base/json.h"

/* Those that make the prompt come first, in the order that an engine prefills them. */
/* clang-format off */
#define FIELDS(X) \
    X(TOOLS, "tools") \
    X(FUNCTIONS, "functions") \
    X(SYSTEM, "system") \
    X(INSTRUCTIONS, "instructions") \
    X(QUERY, "query") \
    X(QUERIES, "queries") \
    X(TEXT_1, "text_1") \
    X(TEXT_2, "text_2") \
    X(DOCUMENTS, "documents") \
    X(MESSAGES, "messages") \
    X(INPUT, "input") \
    X(TEXT, "text") \
    X(PROMPT, "prompt") \
    X(CONTENT, "content") \
    X(TOKEN_IDS, "token_ids") \
    X(INPUT_IDS, "input_ids") \
    X(TOKENS, "tokens") \
    X(MODEL, "model") \
    X(STREAM, "stream") \
    X(CACHE_SALT, "cache_salt")

enum field {
#define AS_IDENTIFIER(identifier, name) FIELD_##identifier,
    FIELDS(AS_IDENTIFIER)
#undef AS_IDENTIFIER
    FIELD_COUNT,
    PROMPT_FIELD_COUNT = FIELD_MODEL,
};
/* clang-format on */

#define FIELD_BIT(identifier) (1U << FIELD_##identifier)
#define ALL_PROMPT_FIELDS ((1U << PROMPT_FIELD_COUNT) - 1)

struct fields {
    struct json values[FIELD_COUNT];
};
