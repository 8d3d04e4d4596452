#include "sim/tokenizer.h"

#include "base/hash.h"
#include "sim/output.h"

#define OPENING "assistant: "

static void append_string(struct buffer *text, struct json string)
{
    struct buffer storage = {0};
    buffer_append(text, json_string(string, &storage));
    text->failed |= storage.failed;
    buffer_free(&storage);
}

/* A string, a token id, a part of a message, a tool's definition, or a list of those. */
static void append_content(struct buffer *text, struct json content)
{
    /* These members label a part, and a chat template does not print them. */
    static const struct slice labels[] = {
        JSON_NAME("type"),      JSON_NAME("role"), JSON_NAME("cache_control"),
        JSON_NAME("signature"), JSON_NAME("id"),   JSON_NAME("status"),
    };

    uint64_t number;
    struct json name, item;
    if (json_type(content) == JSON_ARRAY) {
        for (struct json_cursor at = json_items(content); json_next_item(&at, &item);)
            append_content(text, item);
    } else if (json_type(content) == JSON_OBJECT) {
        for (struct json_cursor at = json_members(content); json_next_member(&at, &name, &item);) {
            if (json_match(name, labels, COUNT_OF(labels)) == COUNT_OF(labels))
                append_content(text, item);
        }
    } else if (json_to_unsigned(content, &number)) {
        uint32_t token = (uint32_t)number;
        _Static_assert(sizeof token == SIM_TOKEN_BYTES, "an id must count as one token");
        BUFFER_PUSH(text, token);
    } else {
        append_string(text, content);
    }
}

static void append_turn(struct buffer *text, const char *role, struct json content)
{
    if (!json_is_set(content))
        return;
    buffer_printf(text, "%s: ", role);
    append_content(text, content);
    buffer_append_byte(text, '\n');
}

/* Returns the last message. */
static struct json append_messages(struct buffer *text, struct json messages)
{
    struct json message, last = {0};
    for (struct json_cursor at = json_items(messages); json_next_item(&at, &message);) {
        /* In the Responses API, a tool's call and its result are items with no role. */
        struct json role = json_get(message, "role");
        append_string(text, role);
        buffer_append_text(text, ": ");
        append_content(text, json_is_set(role) ? json_get(message, "content") : message);
        append_content(text, json_get(message, "tool_calls"));
        buffer_append_byte(text, '\n');
        last = message;
    }
    return last;
}

/* vLLM drops the block in which Claude Code sends a value that changes with every request. */
static void append_system_blocks(struct buffer *text, struct json blocks)
{
    struct json block;
    buffer_append_text(text, "system: ");
    for (struct json_cursor at = json_items(blocks); json_next_item(&at, &block);) {
        struct json words = json_get(block, "text");
        if (!slice_starts_with(json_raw_string(words), "x-anthropic-billing-header"))
            append_string(text, words);
    }
    buffer_append_byte(text, '\n');
}

static bool continues_last_message(struct json request, enum sim_api api, struct json last)
{
    if (api == SIM_API_CHAT)
        return json_is_true(json_get(request, "continue_final_message"));
    struct json status = json_get(last, "status");
    return api == SIM_API_RESPONSES &&
           (json_string_is(status, "in_progress") || json_string_is(status, "incomplete"));
}

/* Returns whether the reply is a new message, and not the rest of the last one. */
static bool append_conversation(struct buffer *text, struct json request, enum sim_api api)
{
    struct json messages = json_get(request, sim_prompt_member(api));
    struct json first;
    struct json_cursor at = json_items(messages);
    bool is_plain_input = api == SIM_API_RESPONSES && json_type(messages) == JSON_STRING;
    if (!is_plain_input && !json_next_item(&at, &first))
        return false;

    append_content(text, json_get(request, "tools"));
    struct json system = json_get(request, api == SIM_API_RESPONSES ? "instructions" : "system");
    if (api == SIM_API_MESSAGES && json_type(system) == JSON_ARRAY)
        append_system_blocks(text, system);
    else if (api != SIM_API_CHAT)
        append_turn(text, "system", system);

    if (is_plain_input)
        append_turn(text, "user", messages);
    if (!continues_last_message(request, api, append_messages(text, messages)) || text->failed)
        return true;
    text->length--; /* The line break would end the message. */
    return false;
}

const char *sim_prompt_member(enum sim_api api)
{
    if (api == SIM_API_COMPLETIONS)
        return "prompt";
    return api == SIM_API_CHAT || api == SIM_API_MESSAGES ? "messages" : "input";
}

bool sim_tokenize(struct json request, enum sim_api api, uint32_t block_tokens,
                  struct sim_prompt *prompt)
{
    *prompt = (struct sim_prompt){0};
    struct buffer *text = &prompt->text;
    bool opens_message = false;
    if (api == SIM_API_COMPLETIONS || api == SIM_API_EMBEDDINGS)
        append_content(text, json_get(request, sim_prompt_member(api)));
    else
        opens_message = append_conversation(text, request, api);

    /* A reply that is being continued has the tokens that it had as output. */
    struct slice counted = buffer_slice(text);
    struct sim_said said = opens_message ? (struct sim_said){0} : sim_find_said(counted);
    counted.length -= said.bytes;
    if (said.bytes > 0 && api != SIM_API_COMPLETIONS && slice_ends_with(counted, OPENING))
        counted.length -= strlen(OPENING);
    prompt->tokens = (uint32_t)howmany(counted.length, SIM_TOKEN_BYTES) + said.tokens;

    size_t block_bytes = (size_t)block_tokens * SIM_TOKEN_BYTES;
    uint64_t chain = hash_bytes(json_raw_string(json_get(request, "cache_salt")), 0);
    for (size_t start = 0; start + block_bytes <= counted.length; start += block_bytes) {
        chain = hash_bytes((struct slice){text->data + start, block_bytes}, chain);
        BUFFER_PUSH(&prompt->hashes, chain);
    }

    /* The opening is not counted, so that a replay can give a chat an exact number of tokens. */
    if (opens_message)
        buffer_append_text(text, OPENING);
    return !text->failed && !prompt->hashes.failed;
}

void sim_prompt_free(struct sim_prompt *prompt)
{
    buffer_free(&prompt->hashes);
    buffer_free(&prompt->text);
}
