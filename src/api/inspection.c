#include "api/inspection.h"

#include "api/aliases.h"
#include "api/core_fields.h"
#include "api/multipart.h"
#include "api/objects.h"
#include "api/prompt.h"
#include "api/session.h"
#include "api/session_hints.h"
#include "api/settings.h"
#include "api/tokenize.h"
#include "base/hash.h"

static const struct slice field_names[FIELD_COUNT] = {
#define AS_NAME(identifier, name) JSON_NAME(name),
    FIELDS(AS_NAME)
#undef AS_NAME
};

static bool reads_prompt(const struct inspection_input *input)
{
    return (input->needs & NEEDS_PROMPT) && input->endpoint->kind == ROUTE_INFERENCE;
}

/* A body that we cannot read may be an upload, and must not count as a vast prompt. */
static void add_bytes(struct key_builder *builder, struct slice body)
{
    struct slice start = slice_first(body, 16 * KIB);
    key_add_text(builder, start);
    if (body.length > start.length)
        key_add_digest(builder, hash_bytes(slice_after(body, start.length), builder->seed), 1);
}

static void read_prompt(const struct inspection_input *input, const struct fields *fields,
                        struct key_builder *builder, struct inspection *result)
{
    uint64_t wanted = input->endpoint->prompt_fields;
    if (!prompt_add_fields(builder, fields, wanted) && !endpoint_knows_prompt(input->endpoint))
        add_bytes(builder, input->body);

    result->salt = json_string(fields->values[FIELD_CACHE_SALT], &result->storage[1]);
    if (json_type(fields->values[FIELD_CACHE_SALT]) == JSON_ARRAY)
        result->salt_list = json_text(fields->values[FIELD_CACHE_SALT]);
    result->key.salt = settings_scope(fields, result->salt, input->seed) +
                       settings_truncation(fields, input->endpoint, &builder->open);
    result->key.skips_cache = settings_skip_cache(fields, input->endpoint);
    if (!input->wants_token_ids)
        return;

    result->is_beyond_tokens = settings_go_beyond_tokens(fields);
    result->key.rendering = settings_rendering(fields, input->endpoint, input->seed);
    if (result->is_beyond_tokens || json_is_set(fields->values[FIELD_TRUNCATE_PROMPT_TOKENS]))
        return;

    for (size_t field = 0; field < PROMPT_FIELD_COUNT && result->token_ids.length == 0; field++) {
        if (wanted >> field & 1)
            token_ids_read(fields->values[field], &result->token_ids);
    }
}

/* `root` is absent if the body is not JSON. */
static void read_policy_inputs(const struct inspection_input *input, struct json root,
                               const struct fields *fields, struct routing_key *key)
{
    session_find(input, root, fields, &key->session);
    priority_find(input, root, key); /* The queue goes by it under every policy. */
}

/* A batch names an adapter, or null, for each of its prompts. The first stands for them all. */
static struct slice read_adapter(struct json value, struct buffer *storage)
{
    if (json_type(value) != JSON_ARRAY)
        return json_string(value, storage);
    struct json item;
    for (struct json_cursor at = json_items(value); json_next_item(&at, &item);) {
        if (json_is_set(item))
            return json_string(item, storage);
    }
    return NO_SLICE;
}

static uint32_t read_output_limit(const struct fields *fields)
{
    struct json sampling = fields->values[FIELD_SAMPLING_PARAMS];
    const struct json limits[] = {
        fields->values[FIELD_MAX_COMPLETION_TOKENS], fields->values[FIELD_MAX_TOKENS],
        fields->values[FIELD_MAX_OUTPUT_TOKENS],     json_get(sampling, "max_tokens"),
        json_get(sampling, "max_new_tokens"),
    };
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        uint64_t tokens;
        if (json_to_unsigned(limits[i], &tokens))
            return (uint32_t)MIN(tokens, UINT32_MAX);
    }
    return 0;
}

/*
 * The body is read again once it has the chosen model's name, so this reading is free to hash the
 * prompt with the seed that all processes share.
 */
static enum inspection_status read_conversation(const struct inspection_input *input,
                                                struct json root, const struct fields *fields,
                                                struct inspection *result)
{
    result->is_partial = true;
    result->conversation = session_find_conversation(input, root, fields);
    if (result->conversation != 0)
        return INSPECTION_OK;

    struct key_builder builder;
    struct routing_key key = {0};
    key_builder_init(&builder, KEY_SEED_FIXED);
    if (!prompt_add_fields(&builder, fields, input->endpoint->prompt_fields))
        add_bytes(&builder, input->body);
    if (!key_builder_finish(&builder, &key))
        return INSPECTION_NO_MEMORY;
    result->conversation = key.count > 0 ? key.blocks[key.opening_count - 1].hash : 0;
    routing_key_free(&key);
    return INSPECTION_OK;
}

static enum inspection_status inspect_json(const struct inspection_input *input,
                                           struct key_builder *builder, struct inspection *result,
                                           struct problem *problem)
{
    struct json root;
    enum json_status status = json_parse(input->body, &root, problem);
    if (status != JSON_OK) {
        problem_set(problem, "the request body is not valid JSON: %s", problem->message);
        return status == JSON_NO_MEMORY ? INSPECTION_NO_MEMORY : INSPECTION_INVALID;
    }
    if (json_type(root) != JSON_OBJECT) {
        problem_set(problem, "the request body must be a JSON object");
        return INSPECTION_INVALID;
    }

    struct fields fields;
    json_pick(root, field_names, FIELD_COUNT, fields.values);
    result->model = json_string(fields.values[FIELD_MODEL], &result->storage[0]);
    result->model_json = json_text(fields.values[FIELD_MODEL]);
    result->object_id =
        json_string(object_id_in_json(input->endpoint, root, &fields), &result->storage[2]);
    result->adapter = read_adapter(fields.values[FIELD_LORA_PATH], &result->storage[3]);
    result->output_tokens_max = read_output_limit(&fields);
    result->streamed = json_is_true(fields.values[FIELD_STREAM]);
    result->is_background =
        input->endpoint->creates == OBJECT_RESPONSE && json_is_true(json_get(root, "background"));
    if (input->may_name_route && alias_find_route(input->options, result->model))
        return read_conversation(input, root, &fields, result);

    read_policy_inputs(input, root, &fields, &result->key);
    if (reads_prompt(input))
        read_prompt(input, &fields, builder, result);

    bool may_have_media = !reads_prompt(input) || builder->open.fixed_tokens > 0;
    if (input->endpoint->kind == ROUTE_INFERENCE &&
        !core_fields_check(root, &fields, may_have_media, problem))
        return INSPECTION_INVALID;

    bool may_be_edited =
        (input->needs & NEEDS_OUTLINE) || object_types[input->endpoint->creates].naming_member;
    result->is_uneditable = may_be_edited && !outline_read(&result->outline, input->body, root);
    if (input->needs & NEEDS_SESSION_HINTS)
        session_hints_find(input, root, &result->key.session);
    return result->outline.members.failed ? INSPECTION_NO_MEMORY : INSPECTION_OK;
}

static enum inspection_status inspect_form(const struct inspection_input *input,
                                           struct key_builder *builder, struct inspection *result,
                                           struct problem *problem)
{
    /* The text parts that a speech or image model puts in its prompt. */
    static const char *const text_names[] = {"prompt", "hotwords", "language", "to_language"};
    struct slice texts[COUNT_OF(text_names)] = {0};
    struct multipart form;
    struct multipart_part part;

    multipart_open(&form, input->content_type, input->body);
    while (multipart_next(&form, &part)) {
        if (part.filename.data) {
            if (reads_prompt(input))
                key_add_media(builder, hash_bytes(part.content, input->seed));
        } else if (slice_is(part.name, "model")) {
            result->model = part.content;
        } else if (slice_is(part.name, "stream")) {
            result->streamed = slice_is_caseless(part.content, "true");
        } else if (object_id_is_form_part(input->endpoint, part.name)) {
            result->object_id = part.content;
        } else if (reads_prompt(input)) {
            for (size_t i = 0; i < COUNT_OF(text_names); i++) {
                if (slice_is(part.name, text_names[i]))
                    texts[i] = part.content;
            }
        }
    }
    if (form.fault) {
        problem_set(problem, "the multipart request body is malformed: %s", form.fault);
        return INSPECTION_INVALID;
    }

    /* Last, wherever they stood, so that the order of parts does not change the key. */
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        key_add_text(builder, texts[i]);
    return INSPECTION_OK;
}

enum inspection_status inspect_body(const struct inspection_input *input, struct inspection *result,
                                    struct problem *problem)
{
    *result = (struct inspection){.outline.text = input->body};
    struct key_builder builder;
    key_builder_init(&builder, input->seed);

    enum inspection_status status = INSPECTION_OK;
    switch (input->format) {
    case BODY_JSON:
        status = inspect_json(input, &builder, result, problem);
        json_done();
        break;
    case BODY_MULTIPART:
        status = inspect_form(input, &builder, result, problem);
        break;
    case BODY_NONE:
    case BODY_OPAQUE:
        if (reads_prompt(input))
            add_bytes(&builder, input->body);
        break;
    }
    if (input->format != BODY_JSON)
        read_policy_inputs(input, (struct json){0}, &(struct fields){0}, &result->key);
    if (input->format != BODY_JSON && input->options->model_routes.count > 0)
        result->conversation =
            session_find_conversation(input, (struct json){0}, &(struct fields){0});

    if (!key_builder_finish(&builder, &result->key) || result->storage[0].failed ||
        result->storage[1].failed || result->storage[2].failed || result->storage[3].failed)
        return INSPECTION_NO_MEMORY;
    return status;
}

void inspection_free(struct inspection *inspection)
{
    routing_key_free(&inspection->key);
    buffer_free(&inspection->token_ids);
    outline_free(&inspection->outline);
    for (size_t i = 0; i < COUNT_OF(inspection->storage); i++)
        buffer_free(&inspection->storage[i]);
    inspection->model = inspection->model_json = inspection->adapter = NO_SLICE;
    inspection->object_id = inspection->salt = inspection->salt_list = NO_SLICE;
}
