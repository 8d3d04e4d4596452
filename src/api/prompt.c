/*
 * One walk serves the chat, Responses, Anthropic and Cohere formats, since their member names do
 * not clash. Engines turn them all into chats, so a plain conversation has the same key in each.
 * Whatever the walk does not recognise is hashed by structure, and still tells prompts apart.
 */
#include "api/prompt.h"

#include "api/digest.h"
#include "api/settings.h"
#include "base/hash.h"

/* About what a chat template wraps a message in. */
enum {
    ROLE_BYTES = 16
};

/* Claude Code opens its system text with this line, whose value changes with every request. */
#define BILLING_HEADER "x-anthropic-billing-header"

struct walk {
    struct key_builder *builder;
    const struct fields *fields;
    bool is_anthropic;
    bool has_media_settings; /* They are hashed only when the first media part is met. */
    uint64_t media_settings;
};

/* clang-format off */
#define MEMBERS(X) \
    X(ROLE, "role") \
    X(CONTENT, "content") \
    X(TYPE, "type") \
    X(TEXT, "text") \
    X(OUTPUT, "output") \
    X(THINKING, "thinking") \
    X(REFUSAL, "refusal") \
    X(REASONING, "reasoning") \
    X(REASONING_CONTENT, "reasoning_content") \
    /* The rest of what a template renders from a message. */ \
    X(NAME, "name") \
    X(TOOL_CALLS, "tool_calls") \
    X(TOOL_CALL_ID, "tool_call_id") \
    X(TOOL_USE_ID, "tool_use_id") \
    X(CALL_ID, "call_id") \
    X(TOOLS, "tools") \
    X(TOOL_PLAN, "tool_plan") \
    X(TASK, "task") \
    X(PHASE, "phase") \
    /* Any of these makes a part media, with or without a type. */ \
    X(UUID, "uuid") \
    X(IMAGE_URL, "image_url") \
    X(AUDIO_URL, "audio_url") \
    X(VIDEO_URL, "video_url") \
    X(INPUT_AUDIO, "input_audio") \
    X(IMAGE_EMBEDS, "image_embeds") \
    X(AUDIO_EMBEDS, "audio_embeds") \
    X(VIDEO_EMBEDS, "video_embeds") \
    X(FILE, "file") \
    X(FILE_DATA, "file_data") \
    X(FILE_ID, "file_id") \
    X(SOURCE, "source") \
    X(IMAGE, "image") \
    X(VIDEO, "video") \
    X(DATA, "data")

enum member {
#define AS_IDENTIFIER(identifier, name) MEMBER_##identifier,
    MEMBERS(AS_IDENTIFIER)
#undef AS_IDENTIFIER
    MEMBER_COUNT,
};
/* clang-format on */

#define MEMBER_BIT(identifier) (UINT64_C(1) << MEMBER_##identifier)
#define MESSAGE_MEMBERS (MEMBER_BIT(ROLE) | MEMBER_BIT(CONTENT) | MEMBER_BIT(OUTPUT))
#define RENDERED_MEMBERS (MEMBER_BIT(UUID) - MEMBER_BIT(NAME))
#define MEDIA_MEMBERS (MEMBER_BIT(COUNT) - MEMBER_BIT(UUID))

/* A message, a part of one, or an item of a Responses input. */
struct item {
    uint64_t present; /* A bit for each member that is set. The other values are uninitialised. */
    struct json values[MEMBER_COUNT];
};

/* An item has few of the members, so this is cheaper than clearing and then testing them all. */
static void read_item(struct json object, struct item *item)
{
    static const struct slice names[MEMBER_COUNT] = {
#define AS_NAME(identifier, name) JSON_NAME(name),
        MEMBERS(AS_NAME)
#undef AS_NAME
    };
    struct json name;
    struct json value;
    item->present = 0;
    for (struct json_cursor at = json_members(object); json_next_member(&at, &name, &value);) {
        size_t member = json_match(name, names, MEMBER_COUNT);
        if (member == MEMBER_COUNT)
            continue;
        item->values[member] = value;
        item->present &= ~(UINT64_C(1) << member);
        item->present |= (uint64_t)json_is_set(value) << member;
    }
}

/* The first of the `members` that is set, or absent. */
static struct json first_of(const struct item *item, uint64_t members)
{
    members &= item->present;
    return members ? item->values[__builtin_ctzll(members)] : (struct json){0};
}

static void add_structure(struct key_builder *builder, struct json value)
{
    if (is_blank(value))
        return;
    size_t bytes = 0;
    uint64_t hash = digest_value(value, builder->seed, &bytes);
    key_add_digest(builder, hash, bytes);
}

/* Media. */

static uint64_t media_settings(struct walk *walk)
{
    if (!walk->has_media_settings)
        walk->media_settings = settings_media(walk->fields, walk->builder->seed);
    walk->has_media_settings = true;
    return walk->media_settings;
}

/* A URL may stand alone or in an object. vLLM ignores the `detail` beside it. */
static void add_media(struct walk *walk, struct json source)
{
    static const struct slice left_out[] = {JSON_NAME("url"), JSON_NAME("detail")};
    uint64_t seed = walk->builder->seed;
    size_t unused = 0;

    struct json url = json_get(source, "url");
    uint64_t hash = digest_value(json_is_set(url) ? url : source, seed, &unused);
    if (json_is_set(url))
        hash += digest_members_except(source, left_out, COUNT_OF(left_out), seed, &unused);
    key_add_media(walk->builder, hash + media_settings(walk));
}

/* Media that a request lists beside its text. Their places in the text are not known. */
static void add_media_field(struct walk *walk, size_t field, struct json value)
{
    struct json inner;
    if (field == FIELD_FEATURES) {
        /* The token ids already count these, and their tensors may be left out once cached. */
        size_t unused = 0;
        uint64_t hash = digest_value(json_get(value, "mm_hashes"), walk->builder->seed, &unused);
        key_add_digest(walk->builder, hash, 0);
    } else if (json_type(value) == JSON_ARRAY && field != FIELD_INPUT_EMBEDS) {
        for (struct json_cursor at = json_items(value); json_next_item(&at, &inner);) {
            struct json uuid = json_get(inner, "uuid");
            if (!is_blank(inner))
                add_media(walk, json_is_set(uuid) ? uuid : inner);
        }
    } else {
        add_media(walk, value);
    }
}

/* System text. */

/* What follows the first line of a string whose escapes are as they were sent. */
static struct slice after_first_line(struct slice raw)
{
    for (size_t i = 0; i + 1 < raw.length; i++) {
        if (raw.data[i] == '\\' && raw.data[++i] == 'n')
            return slice_after(raw, i + 1);
    }
    return NO_SLICE;
}

/* vLLM drops all of an Anthropic block that opens with the header, and elsewhere only that line. */
static struct slice without_billing_header(struct json text, bool is_anthropic_block)
{
    struct slice raw = json_raw_string(text);
    if (!slice_starts_with(raw, BILLING_HEADER))
        return raw;
    return is_anthropic_block ? NO_SLICE : after_first_line(raw);
}

static bool has_anthropic_system_text(struct json content)
{
    struct json block;
    for (struct json_cursor at = json_items(content); json_next_item(&at, &block);) {
        if (without_billing_header(json_get(block, "text"), true).length > 0)
            return true;
    }
    return without_billing_header(content, true).length > 0;
}

static void add_content(struct walk *walk, struct json content);

static void add_system_content(struct walk *walk, struct json content)
{
    if (json_type(content) == JSON_STRING) {
        key_add_text(walk->builder, without_billing_header(content, false));
    } else if (json_type(content) == JSON_ARRAY) {
        struct json part;
        for (struct json_cursor at = json_items(content); json_next_item(&at, &part);) {
            struct json text = json_type(part) == JSON_STRING ? part : json_get(part, "text");
            if (json_type(text) == JSON_STRING)
                key_add_text(walk->builder, without_billing_header(text, walk->is_anthropic));
            else
                add_content(walk, part);
        }
    } else {
        add_content(walk, content);
    }
}

/* Messages. */

static void add_role(struct walk *walk, struct slice role)
{
    key_add_digest(walk->builder, hash_bytes(role, walk->builder->seed), ROLE_BYTES);
}

static void add_message(struct walk *walk, const struct item *item)
{
    struct slice role = json_raw_string(first_of(item, MEMBER_BIT(ROLE)));
    struct json content = first_of(item, MEMBER_BIT(CONTENT) | MEMBER_BIT(OUTPUT));
    bool is_system = slice_is(role, "system");
    if (is_system && walk->is_anthropic && !has_anthropic_system_text(content))
        return;

    add_role(walk, role);
    struct json reasoning = first_of(item, MEMBER_BIT(REASONING) | MEMBER_BIT(REASONING_CONTENT));
    if (reasoning.token)
        add_content(walk, reasoning);

    if (is_system)
        add_system_content(walk, content);
    else if ((item->present & MEMBER_BIT(REFUSAL)) && is_blank(content))
        add_content(walk, item->values[MEMBER_REFUSAL]);
    else
        add_content(walk, content);

    for (uint64_t rest = item->present & RENDERED_MEMBERS; rest; rest &= rest - 1)
        add_structure(walk->builder, first_of(item, rest));

    key_end_block(walk->builder);
    if (slice_is(role, "user"))
        key_end_opening(walk->builder);
}

/* A tool call, or something unknown. The Responses API's own `id` and `status` are not rendered. */
static void add_other_item(struct walk *walk, struct json object, const struct item *item)
{
    static const struct slice left_out[] = {JSON_NAME("id"), JSON_NAME("status")};
    bool is_of_responses = (item->present & MEMBER_BIT(CALL_ID)) ||
                           json_string_is(first_of(item, MEMBER_BIT(TYPE)), "reasoning");

    size_t bytes = 2;
    size_t count = is_of_responses ? COUNT_OF(left_out) : 0;
    uint64_t hash = digest_members_except(object, left_out, count, walk->builder->seed, &bytes);
    key_add_digest(walk->builder, hash, bytes);
    key_end_block(walk->builder);
}

static void add_item(struct walk *walk, struct json object)
{
    struct item item;
    read_item(object, &item);
    if (item.present & MESSAGE_MEMBERS) {
        add_message(walk, &item);
        return;
    }

    struct json text =
        first_of(&item, MEMBER_BIT(TEXT) | MEMBER_BIT(THINKING) | MEMBER_BIT(REFUSAL));
    if (json_type(text) == JSON_STRING) {
        key_add_text(walk->builder, json_raw_string(text));
    } else if (json_string_is(first_of(&item, MEMBER_BIT(TYPE)), "redacted_thinking")) {
        return; /* Engines cannot read it, and drop it. */
    } else if (item.present & MEDIA_MEMBERS) {
        /* A `uuid` comes first: vLLM knows a part by it, and the bytes may then be left out. */
        add_media(walk, first_of(&item, MEDIA_MEMBERS));
    } else {
        add_other_item(walk, object, &item);
    }
}

static void add_content(struct walk *walk, struct json content)
{
    uint64_t token;
    struct json inner;

    switch (json_type(content)) {
    case JSON_STRING:
        key_add_text(walk->builder, json_raw_string(content));
        break;
    case JSON_OBJECT:
        add_item(walk, content);
        break;
    case JSON_ARRAY:
        for (struct json_cursor at = json_items(content); json_next_item(&at, &inner);) {
            add_content(walk, inner);

            /* Each prompt of a batch is a sequence of its own. */
            if (json_type(inner) == JSON_STRING || json_type(inner) == JSON_ARRAY)
                key_end_block(walk->builder);
        }
        break;
    default:
        if (json_to_unsigned(content, &token))
            key_add_token(walk->builder, token);
        else
            add_structure(walk->builder, content);
    }
}

/* The request's members. */

static void add_system_field(struct walk *walk, struct json value)
{
    if (walk->is_anthropic && json_type(value) == JSON_ARRAY && !has_anthropic_system_text(value))
        return;
    add_role(walk, SLICE("system"));
    add_system_content(walk, value);
}

static void add_field(struct walk *walk, size_t field, uint64_t wanted)
{
    struct json value = walk->fields->values[field];
    bool is_responses = wanted & FIELD_BIT(PREVIOUS_RESPONSE_ID);
    bool is_for_template =
        field == FIELD_TOOLS || field == FIELD_QUESTIONS ||
        (field == FIELD_DOCUMENTS && json_is_set(walk->fields->values[FIELD_MESSAGES]));

    if (is_for_template) {
        add_structure(walk->builder, value);
    } else if (field == FIELD_SYSTEM || field == FIELD_INSTRUCTIONS) {
        add_system_field(walk, value);
    } else if (MEDIA_FIELDS >> field & 1) {
        add_media_field(walk, field, value);
    } else if (field == FIELD_INPUT && is_responses && json_type(value) == JSON_STRING) {
        add_role(walk, SLICE("user"));
        add_content(walk, value);
    } else {
        add_content(walk, value);
    }
    key_end_block(walk->builder);
}

bool prompt_add_fields(struct key_builder *builder, const struct fields *fields, uint64_t wanted)
{
    struct walk walk = {
        .builder = builder,
        .fields = fields,
        .is_anthropic = (wanted & FIELD_BIT(SYSTEM)) && !(wanted & FIELD_BIT(PROMPT)),
    };

    /* SGLang prefills these ids in place of any text or messages. */
    if ((wanted & FIELD_BIT(INPUT_IDS)) && !is_blank(fields->values[FIELD_INPUT_IDS]))
        wanted &= FIELD_BIT(INPUT_IDS) | MEDIA_FIELDS;

    bool found = false;
    for (uint64_t rest = wanted; rest; rest &= rest - 1) {
        size_t field = (size_t)__builtin_ctzll(rest);
        found |= json_is_set(fields->values[field]);
        if (!is_blank(fields->values[field]))
            add_field(&walk, field, wanted);
    }
    return found;
}
