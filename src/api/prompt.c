/*
 * One walk serves the chat, Responses and Anthropic formats, since their member names do not
 * clash. Whatever it does not recognise is hashed by structure, so that it still tells prompts
 * apart, and white space and member order never matter.
 */
#include "api/prompt.h"

#include "base/hash.h"

/* About what a chat template wraps a message in. */
enum {
    ROLE_BYTES = 16
};

/* Adds to `bytes` about how much of the prompt the value fills. */
static uint64_t digest(struct json value, uint64_t seed, size_t *bytes)
{
    struct json name;
    struct json inner;
    uint64_t result = json_type(value);
    *bytes += 2;

    switch (json_type(value)) {
    case JSON_ARRAY:
        for (struct json_cursor at = json_items(value); json_next_item(&at, &inner);)
            result = hash_chain(result, digest(inner, seed, bytes));
        return result;
    case JSON_OBJECT:
        for (struct json_cursor at = json_members(value); json_next_member(&at, &name, &inner);) {
            /* Clients move this mark from turn to turn, and the engine never sees it. */
            if (!slice_is(json_raw_string(name), "cache_control"))
                result += hash_chain(digest(name, seed, bytes), digest(inner, seed, bytes));
        }
        return result;
    default: {
        struct slice text = json_text(value);
        *bytes += text.length;
        return hash_bytes(text, seed);
    }
    }
}

static void add_structure(struct key_builder *builder, struct json value)
{
    struct json first;
    struct json_cursor items = json_items(value);
    if (!json_is_set(value) || (json_type(value) == JSON_ARRAY && !json_next_item(&items, &first)))
        return;

    size_t bytes = 0;
    uint64_t hash = digest(value, builder->seed, &bytes);
    key_add_digest(builder, hash, bytes);
}

static void add_content(struct key_builder *builder, struct json content);

enum {
    ITEM_ROLE,
    ITEM_CONTENT,
    ITEM_TYPE,
    ITEM_TEXT,

    /* The rest of what a template renders from a message. */
    ITEM_NAME,
    ITEM_TOOL_CALLS,
    ITEM_TOOL_CALL_ID,
    ITEM_FUNCTION_CALL,
    ITEM_TOOL_USE_ID,

    /* Any of these makes a part media, with or without a type. */
    ITEM_IMAGE_URL,
    ITEM_AUDIO_URL,
    ITEM_VIDEO_URL,
    ITEM_INPUT_AUDIO,
    ITEM_IMAGE_EMBEDS,
    ITEM_FILE,
    ITEM_FILE_DATA,
    ITEM_FILE_ID,
    ITEM_SOURCE,

    ITEM_MEMBER_COUNT,
};

static void add_message(struct key_builder *builder, const struct json *members)
{
    struct slice role = json_raw_string(members[ITEM_ROLE]);
    key_add_digest(builder, hash_bytes(role, builder->seed), ROLE_BYTES);
    add_content(builder, members[ITEM_CONTENT]);
    for (size_t i = ITEM_NAME; i < ITEM_IMAGE_URL; i++) {
        if (members[i].token)
            add_structure(builder, members[i]);
    }

    key_end_block(builder);
    if (slice_is(role, "user"))
        key_end_opening(builder);
}

static bool is_media(const struct json *members)
{
    for (size_t i = ITEM_IMAGE_URL; i < ITEM_MEMBER_COUNT; i++) {
        if (json_is_set(members[i]))
            return true;
    }
    return false;
}

/* A message, a part of one, or an item of a Responses input. */
static void add_item(struct key_builder *builder, struct json item)
{
    static const struct slice names[ITEM_MEMBER_COUNT] = {
        JSON_NAME("role"),         JSON_NAME("content"),       JSON_NAME("type"),
        JSON_NAME("text"),         JSON_NAME("name"),          JSON_NAME("tool_calls"),
        JSON_NAME("tool_call_id"), JSON_NAME("function_call"), JSON_NAME("tool_use_id"),
        JSON_NAME("image_url"),    JSON_NAME("audio_url"),     JSON_NAME("video_url"),
        JSON_NAME("input_audio"),  JSON_NAME("image_embeds"),  JSON_NAME("file"),
        JSON_NAME("file_data"),    JSON_NAME("file_id"),       JSON_NAME("source"),
    };
    struct json members[ITEM_MEMBER_COUNT];
    json_pick(item, names, ITEM_MEMBER_COUNT, members);

    if (json_is_set(members[ITEM_ROLE]) || json_is_set(members[ITEM_CONTENT])) {
        add_message(builder, members);
    } else if (json_type(members[ITEM_TEXT]) == JSON_STRING) {
        key_add_text(builder, json_raw_string(members[ITEM_TEXT]));
    } else if (is_media(members)) {
        size_t unused = 0;
        key_add_media(builder, digest(item, builder->seed, &unused));
    } else {
        add_structure(builder, item);
        key_end_block(builder);
    }
}

static void add_content(struct key_builder *builder, struct json content)
{
    uint64_t token;
    struct json inner;

    switch (json_type(content)) {
    case JSON_STRING:
        key_add_text(builder, json_raw_string(content));
        break;
    case JSON_OBJECT:
        add_item(builder, content);
        break;
    case JSON_ARRAY:
        for (struct json_cursor at = json_items(content); json_next_item(&at, &inner);) {
            add_content(builder, inner);

            /* Each prompt of a batch is a sequence of its own. */
            if (json_type(inner) == JSON_STRING || json_type(inner) == JSON_ARRAY)
                key_end_block(builder);
        }
        break;
    default:
        if (json_to_unsigned(content, &token))
            key_add_token(builder, token);
        else
            add_structure(builder, content);
    }
}

bool prompt_add_fields(struct key_builder *builder, const struct fields *fields, uint32_t wanted)
{
    bool found = false;
    for (size_t field = 0; field < PROMPT_FIELD_COUNT; field++) {
        struct json value = fields->values[field];
        if (!(wanted >> field & 1) || !json_is_set(value))
            continue;

        found = true;
        if (field == FIELD_TOOLS || field == FIELD_FUNCTIONS)
            add_structure(builder, value);
        else
            add_content(builder, value);
        key_end_block(builder);
    }
    return found;
}
