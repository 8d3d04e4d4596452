#include "api/inspection.h"

#include "api/multipart.h"
#include "api/prompt.h"
#include "base/hash.h"

static const struct slice field_names[FIELD_COUNT] = {
#define AS_NAME(identifier, name) JSON_NAME(name),
    FIELDS(AS_NAME)
#undef AS_NAME
};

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
    result->model = json_string(fields.values[FIELD_MODEL], &result->storage);
    result->streamed = json_is_true(fields.values[FIELD_STREAM]);
    if (json_is_set(fields.values[FIELD_CACHE_SALT]))
        result->key.salt = hash_bytes(json_text(fields.values[FIELD_CACHE_SALT]), input->seed);

    if (!prompt_add_fields(builder, &fields, input->endpoint->prompt_fields) &&
        input->endpoint == &endpoint_other)
        key_add_text(builder, input->body);
    return INSPECTION_OK;
}

static enum inspection_status inspect_form(const struct inspection_input *input,
                                           struct key_builder *builder, struct inspection *result,
                                           struct problem *problem)
{
    struct slice prompt = NO_SLICE;
    struct multipart form;
    struct multipart_part part;

    multipart_open(&form, input->content_type, input->body);
    while (multipart_next(&form, &part)) {
        if (part.is_file)
            key_add_media(builder, hash_bytes(part.content, input->seed));
        else if (slice_is(part.name, "model"))
            result->model = part.content;
        else if (slice_is(part.name, "prompt"))
            prompt = part.content;
        else if (slice_is(part.name, "stream"))
            result->streamed = slice_is_caseless(part.content, "true");
    }
    if (form.fault) {
        problem_set(problem, "the multipart request body is malformed: %s", form.fault);
        return INSPECTION_INVALID;
    }

    /* Last, wherever it stood, so that the order of parts does not change the key. */
    key_add_text(builder, prompt);
    return INSPECTION_OK;
}

enum inspection_status inspect_body(const struct inspection_input *input, struct inspection *result,
                                    struct problem *problem)
{
    *result = (struct inspection){0};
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
        key_add_text(&builder, input->body);
        break;
    }

    if (!key_builder_finish(&builder, &result->key) || result->storage.failed)
        return INSPECTION_NO_MEMORY;
    return status;
}

void inspection_free(struct inspection *inspection)
{
    routing_key_free(&inspection->key);
    buffer_free(&inspection->storage);
    inspection->model = NO_SLICE;
}
