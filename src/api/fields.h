/* The top-level members of a JSON request that the router reads. */
#pragma once

#include "base/json.h"

/*
 * Those that make the prompt come first, in the order that an engine prefills them. Those that
 * change how it is turned into tokens come last.
 */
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
    X(LORA_PATH, "lora_path") \
    X(STREAM, "stream") \
    X(CACHE_SALT, "cache_salt") \
    X(PREVIOUS_RESPONSE_ID, "previous_response_id") \
    X(SESSION_PARAMS, "session_params") \
    X(SESSION_ID, "session_id") \
    X(USER, "user") \
    X(USER_ID, "user_id") \
    X(ADD_SPECIAL_TOKENS, "add_special_tokens") \
    X(ADD_GENERATION_PROMPT, "add_generation_prompt") \
    X(CONTINUE_FINAL_MESSAGE, "continue_final_message") \
    X(CHAT_TEMPLATE, "chat_template") \
    X(CHAT_TEMPLATE_KWARGS, "chat_template_kwargs") \
    X(REASONING_EFFORT, "reasoning_effort") \
    X(TOOL_CHOICE, "tool_choice") \
    X(TRUNCATE_PROMPT_TOKENS, "truncate_prompt_tokens")

enum field {
#define AS_IDENTIFIER(identifier, name) FIELD_##identifier,
    FIELDS(AS_IDENTIFIER)
#undef AS_IDENTIFIER
    FIELD_COUNT,
    PROMPT_FIELD_COUNT = FIELD_MODEL,
    FIRST_RENDERING_FIELD = FIELD_ADD_SPECIAL_TOKENS,
};
/* clang-format on */

#define FIELD_BIT(identifier) (1U << FIELD_##identifier)
#define ALL_PROMPT_FIELDS ((1U << PROMPT_FIELD_COUNT) - 1)

struct fields {
    struct json values[FIELD_COUNT];
};
