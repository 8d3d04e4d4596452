/*
 * The top-level members of a JSON request that the router reads. docs/placement.md says what
 * each kind of member means to the key.
 */
#pragma once

#include "base/json.h"

/* clang-format off */

/* Members that a route may take as its prompt, in the order that an engine prefills them. */
#define PROMPT_FIELDS(X) \
    X(TOOLS, "tools") \
    X(SYSTEM, "system") \
    X(INSTRUCTIONS, "instructions") \
    X(INSTRUCTION, "instruction") \
    X(INSTRUCT, "instruct") \
    X(PREVIOUS_RESPONSE_ID, "previous_response_id") \
    X(PREVIOUS_INPUT_MESSAGES, "previous_input_messages") \
    X(IMAGES, "images") \
    X(AUDIO, "audio") \
    X(VIDEOS, "videos") \
    X(IMAGE_DATA, "image_data") \
    X(AUDIO_DATA, "audio_data") \
    X(VIDEO_DATA, "video_data") \
    X(CONTENT_PARTS, "content_parts") \
    X(FEATURES, "features") \
    X(PROMPT_EMBEDS, "prompt_embeds") \
    X(INPUT_EMBEDS, "input_embeds") \
    X(QUERY, "query") \
    X(QUERIES, "queries") \
    X(TEXT_1, "text_1") \
    X(TEXT_2, "text_2") \
    X(DATA_1, "data_1") \
    X(DATA_2, "data_2") \
    X(DOCUMENTS, "documents") \
    X(ITEMS, "items") \
    X(MESSAGES, "messages") \
    X(STATE, "state") \
    X(INPUT, "input") \
    X(INPUTS, "inputs") \
    X(TEXTS, "texts") \
    X(TEXT, "text") \
    X(PROMPT, "prompt") \
    X(SUFFIX, "suffix") \
    X(QUESTIONS, "questions") \
    X(CONTENT, "content") \
    X(TOKEN_IDS, "token_ids") \
    X(INPUT_IDS, "input_ids") \
    X(TOKENS, "tokens")

/* Members that are read one by one. */
#define SINGLE_FIELDS(X) \
    X(MODEL, "model") \
    X(STREAM, "stream") \
    X(MAX_TOKENS, "max_tokens") \
    X(MAX_COMPLETION_TOKENS, "max_completion_tokens") \
    X(MAX_OUTPUT_TOKENS, "max_output_tokens") \
    X(CACHE_SALT, "cache_salt") \
    X(SESSION_PARAMS, "session_params") \
    X(SESSION_ID, "session_id") \
    X(USER, "user") \
    X(USER_ID, "user_id") \
    X(SAMPLING_PARAMS, "sampling_params") \
    X(ECHO, "echo") \
    X(LOGPROBS, "logprobs") \
    X(PROMPT_LOGPROBS, "prompt_logprobs") \
    X(RETURN_LOGPROB, "return_logprob") \
    X(LOGPROB_START_LEN, "logprob_start_len") \
    X(TASK, "task")

/* Members that choose another cache, or change the prompt from its first token. */
#define SCOPE_FIELDS(X) \
    X(CHAT_TEMPLATE, "chat_template") \
    X(MAX_TOKENS_PER_QUERY, "max_tokens_per_query") \
    X(INPUT_TYPE, "input_type") \
    X(ITEM_FIRST, "item_first") \
    X(SAFETY_MODE, "safety_mode") \
    X(PROMPT_FORMAT_VERSION, "prompt_format_version") \
    /* The rest leave the token ids as they are. */ \
    X(LORA_PATH, "lora_path") \
    X(EXTRA_KEY, "extra_key") \
    X(BIDIR_PREFIX_LEN, "bidir_prefix_len") \
    X(EMBED_OVERRIDES, "embed_overrides") \
    X(QUERY_EMBED_OVERRIDES, "query_embed_overrides") \
    X(ITEM_EMBED_OVERRIDES, "item_embed_overrides") \
    X(POSITIONAL_EMBED_OVERRIDES, "positional_embed_overrides")

/* Members that change how each image, sound or video is processed. */
#define MEDIA_SETTING_FIELDS(X) \
    X(MM_PROCESSOR_KWARGS, "mm_processor_kwargs") \
    X(MEDIA_IO_KWARGS, "media_io_kwargs") \
    X(IMAGES_CONFIG, "images_config") \
    X(VIDEO_CONFIG, "video_config") \
    X(USE_AUDIO_IN_VIDEO, "use_audio_in_video") \
    X(DOC_SPLIT_OPTIONS, "doc_split_options") \
    X(MIN_DYNAMIC_PATCH, "min_dynamic_patch") \
    X(MAX_DYNAMIC_PATCH, "max_dynamic_patch") \
    X(IMAGE_MAX_DYNAMIC_PATCH, "image_max_dynamic_patch") \
    X(VIDEO_MAX_DYNAMIC_PATCH, "video_max_dynamic_patch")

/* Other members that can change the prompt's tokens. Parts of some are in the scope as well. */
#define RENDERING_FIELDS(X) \
    X(ADD_SPECIAL_TOKENS, "add_special_tokens") \
    X(CHAT_TEMPLATE_KWARGS, "chat_template_kwargs") \
    X(REASONING_EFFORT, "reasoning_effort") \
    X(REASONING, "reasoning") \
    X(OUTPUT_CONFIG, "output_config") \
    X(THINKING, "thinking") \
    X(ADD_GENERATION_PROMPT, "add_generation_prompt") \
    X(CONTINUE_FINAL_MESSAGE, "continue_final_message") \
    X(TOOL_CHOICE, "tool_choice") \
    X(PARALLEL_TOOL_CALLS, "parallel_tool_calls") \
    X(RESPONSE_FORMAT, "response_format") \
    X(CITATION_OPTIONS, "citation_options") \
    X(TRUNCATE_PROMPT_TOKENS, "truncate_prompt_tokens") \
    X(TRUNCATION_SIDE, "truncation_side") \
    X(TRUNCATION, "truncation")

#define FIELDS(X) \
    PROMPT_FIELDS(X) SINGLE_FIELDS(X) SCOPE_FIELDS(X) MEDIA_SETTING_FIELDS(X) RENDERING_FIELDS(X)

enum field {
#define AS_IDENTIFIER(identifier, name) FIELD_##identifier,
    FIELDS(AS_IDENTIFIER)
#undef AS_IDENTIFIER
    FIELD_COUNT,
    PROMPT_FIELD_COUNT = FIELD_MODEL,
    FIRST_SCOPE_FIELD = FIELD_CHAT_TEMPLATE,
    FIRST_SCOPE_FIELD_BEYOND_TOKENS = FIELD_LORA_PATH,
    FIRST_MEDIA_SETTING_FIELD = FIELD_MM_PROCESSOR_KWARGS,
    FIRST_RENDERING_FIELD = FIELD_ADD_SPECIAL_TOKENS,
};
/* clang-format on */

_Static_assert(PROMPT_FIELD_COUNT < 64, "each prompt field has a bit in a uint64_t");

#define FIELD_BIT(identifier) (UINT64_C(1) << FIELD_##identifier)
#define ALL_PROMPT_FIELDS ((UINT64_C(1) << PROMPT_FIELD_COUNT) - 1)

/* The prompt fields from `images` to `input_embeds`, which hold media or tensors and no text. */
#define MEDIA_FIELDS (FIELD_BIT(QUERY) - FIELD_BIT(IMAGES))

struct fields {
    struct json values[FIELD_COUNT];
};
