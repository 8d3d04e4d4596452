#include "sim/tokenizer.h"

#include "base/hash.h"

static void append_string(struct buffer *text, struct json string)
{
    struct buffer storage = {0};
    buffer_append(text, json_string(string, &storage));
    text->failed |= storage.failed;
    buffer_free(&storage);
}

/* A string, a token id, a part of a message, or a list of those. */
static void append_content(struct buffer *text, struct json content)
{
    uint64_t number;
    if (json_type(content) == JSON_ARRAY) {
        struct json item;
        for (struct json_cursor at = json_items(content); json_next_item(&at, &item);)
            append_content(text, item);
    } else if (json_to_unsigned(content, &number)) {
        uint32_t token = (uint32_t)number;
        _Static_assert(sizeof token == SIM_TOKEN_BYTES, "an id must count as one token");
        BUFFER_PUSH(text, token);
    } else {
        append_string(text,
                      json_type(content) == JSON_OBJECT ? json_get(content, "text") : content);
    }
}

static void append_chat(struct buffer *text, struct json request)
{
    buffer_append(text, json_text(json_get(request, "tools")));

    struct json message;
    struct json_cursor at = json_items(json_get(request, "messages"));
    while (json_next_item(&at, &message)) {
        append_string(text, json_get(message, "role"));
        buffer_append_text(text, ": ");
        append_content(text, json_get(message, "content"));
        buffer_append(text, json_text(json_get(message, "tool_calls")));
        buffer_append_byte(text, '\n');
    }
}

bool sim_tokenize(struct json request, bool is_chat, uint32_t block_tokens,
                  struct sim_prompt *prompt)
{
    struct buffer text = {0};
    if (is_chat)
        append_chat(&text, request);
    else
        append_content(&text, json_get(request, "prompt"));
    *prompt = (struct sim_prompt){(uint32_t)howmany(text.length, SIM_TOKEN_BYTES)};

    size_t block_bytes = (size_t)block_tokens * SIM_TOKEN_BYTES;
    uint64_t chain = hash_bytes(json_raw_string(json_get(request, "cache_salt")), 0);
    for (size_t start = 0; start + block_bytes <= text.length; start += block_bytes) {
        chain = hash_bytes((struct slice){text.data + start, block_bytes}, chain);
        BUFFER_PUSH(&prompt->hashes, chain);
    }

    bool complete = !text.failed && !prompt->hashes.failed;
    buffer_free(&text);
    return complete;
}
