#include "api/continuation/chunk.h"

enum stream_api stream_api_of(const struct endpoint *endpoint)
{
    if (endpoint->output_limit == LIMIT_NONE)
        return STREAM_OTHER;
    if (endpoint->decoder == &decoder_completions)
        return endpoint->is_chat ? STREAM_CHAT : STREAM_COMPLETION;
    if (endpoint->decoder == &decoder_messages)
        return STREAM_MESSAGES;
    return endpoint->decoder == &decoder_responses ? STREAM_RESPONSES : STREAM_OTHER;
}

bool json_says_something(struct json value)
{
    if (json_type(value) < JSON_STRING)
        return json_type(value) == JSON_NUMBER || json_is_true(value);
    struct slice text = json_text(value);
    struct slice inside = slice_between(text.data + 1, slice_end(text) - 1);
    return (json_type(value) == JSON_STRING ? inside : slice_trim(inside)).length > 0;
}

static void read_delta(struct chunk *chunk, struct json delta)
{
    struct json name;
    struct json value;
    for (struct json_cursor at = json_members(delta); json_next_member(&at, &name, &value);) {
        if (!json_says_something(value) || json_string_is(name, "role"))
            continue;
        if (json_string_is(name, "content")) {
            chunk->texts[CHANNEL_CONTENT] = value;
        } else if (json_string_is(name, "reasoning") || json_string_is(name, "reasoning_content")) {
            chunk->reasoning_copy = chunk->texts[CHANNEL_REASONING];
            chunk->texts[CHANNEL_REASONING] = value;
        } else {
            bool is_call =
                json_string_is(name, "tool_calls") || json_string_is(name, "function_call");
            chunk->obstacle = is_call ? OBSTACLE_TOOL_CALL : OBSTACLE_UNREADABLE;
        }
    }
}

static void read_choices(struct chunk *chunk, enum stream_api api)
{
    chunk->reply = chunk->root;
    struct json choices = json_get(chunk->root, "choices");
    if (json_type(choices) != JSON_ARRAY)
        chunk->obstacle = OBSTACLE_UNREADABLE;

    struct json choice;
    struct json_cursor at = json_items(choices);
    if (!json_next_item(&at, &choice))
        return;
    chunk->choice = choice;
    chunk->finish_reason = json_get(choice, "finish_reason");
    if (api == STREAM_CHAT) {
        struct json delta = json_get(choice, "delta");
        read_delta(chunk, delta);
        chunk->opens_reply = json_is_set(json_get(delta, "role")) && !chunk->obstacle &&
                             !json_is_set(chunk->texts[CHANNEL_REASONING]) &&
                             !json_is_set(chunk->texts[CHANNEL_CONTENT]) &&
                             !json_is_set(chunk->finish_reason);
    } else {
        chunk->texts[CHANNEL_CONTENT] = json_get(choice, "text");
    }

    uint64_t index;
    if ((json_to_unsigned(json_get(choice, "index"), &index) && index > 0) ||
        json_next_item(&at, &choice))
        chunk->obstacle = OBSTACLE_CHOICES;
}

/* For a block or an item that is not text. */
static enum obstacle obstacle_of_block(struct json block)
{
    struct json type = json_get(block, "type");
    bool is_reasoning = json_string_is(type, "reasoning") || json_string_is(type, "thinking") ||
                        json_string_is(type, "redacted_thinking");
    return is_reasoning ? OBSTACLE_REASONING : OBSTACLE_TOOL_CALL;
}

static void read_message_event(struct chunk *chunk)
{
    struct json type = json_get(chunk->root, "type");
    struct json delta = json_get(chunk->root, "delta");
    if (json_string_is(json_get(delta, "type"), "text_delta")) {
        chunk->texts[CHANNEL_CONTENT] = json_get(delta, "text");
    } else if (json_string_is(type, "message_start")) {
        chunk->reply = json_get(chunk->root, "message");
        chunk->opens_reply = true;
    } else if (json_string_is(type, "content_block_start")) {
        struct json block = json_get(chunk->root, "content_block");
        chunk->opens_text = json_string_is(json_get(block, "type"), "text");
        chunk->obstacle = chunk->opens_text ? OBSTACLE_NONE : obstacle_of_block(block);
    } else if (!json_string_is(type, "ping")) {
        chunk->obstacle = OBSTACLE_OUTSIDE_TEXT;
    }
}

static void read_response_event(struct chunk *chunk)
{
    struct json type = json_get(chunk->root, "type");
    if (json_string_is(type, "response.output_text.delta")) {
        chunk->texts[CHANNEL_CONTENT] = json_get(chunk->root, "delta");
        return;
    }

    chunk->reply = json_get(chunk->root, "response");
    if (json_string_is(type, "response.output_item.added")) {
        struct json item = json_get(chunk->root, "item");
        chunk->opens_reply = json_string_is(json_get(item, "type"), "message");
        chunk->obstacle = chunk->opens_reply ? OBSTACLE_NONE : obstacle_of_block(item);
        return;
    }

    chunk->opens_text =
        json_string_is(type, "response.content_part.added") &&
        json_string_is(json_get(json_get(chunk->root, "part"), "type"), "output_text");
    chunk->opens_reply = json_string_is(type, "response.created") ||
                         json_string_is(type, "response.queued") ||
                         json_string_is(type, "response.in_progress");
    if (!chunk->opens_text && !chunk->opens_reply)
        chunk->obstacle = OBSTACLE_OUTSIDE_TEXT;
}

void chunk_read(struct chunk *chunk, enum stream_api api, struct slice data)
{
    *chunk = (struct chunk){0};
    if (json_parse(data, &chunk->root, NULL) != JSON_OK)
        chunk->obstacle = OBSTACLE_UNREADABLE;
    else if (api == STREAM_MESSAGES)
        read_message_event(chunk);
    else if (api == STREAM_RESPONSES)
        read_response_event(chunk);
    else
        read_choices(chunk, api);

    for (enum channel channel = 0; channel < CHANNEL_COUNT; channel++) {
        if (json_is_set(chunk->texts[channel]) && json_type(chunk->texts[channel]) != JSON_STRING)
            chunk->obstacle = OBSTACLE_UNREADABLE;
    }
}
