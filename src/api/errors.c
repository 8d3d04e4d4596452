#include "api/errors.h"

#include "base/json.h"

#include <stdio.h>

static const char *error_type(int status)
{
    switch (status) {
    case 401:
        return "authentication_error";
    case 403:
        return "permission_error";
    case 404:
        return "not_found_error";
    case 429:
        return "rate_limit_error";
    default:
        return status < 500 ? "invalid_request_error" : "server_error";
    }
}

static void write_error_member(struct buffer *out, const struct api_error *error)
{
    buffer_append_text(out, "\"error\":{\"message\":");
    json_write_string(out, slice_of(error->message));
    buffer_printf(out, ",\"type\":\"%s\",\"param\":null,\"code\":%d,\"request_id\":",
                  error_type(error->status), error->status);
    json_write_string(out, slice_of(error->request_id));
    buffer_append_byte(out, '}');
}

void api_write_error(struct buffer *out, const struct api_error *error)
{
    buffer_append_byte(out, '{');
    write_error_member(out, error);
    buffer_append_byte(out, '}');
}

void api_write_error_event(struct buffer *out, const struct api_error *error, bool anthropic)
{
    buffer_append_text(out, anthropic ? "event: error\ndata: {\"type\":\"error\"," : "data: {");
    write_error_member(out, error);
    buffer_append_text(out, "}\n\n");
}

/* Anthropic's errors have a type in place of a code. */
static int status_of_type(struct json type)
{
    static const struct {
        const char *type;
        int status;
    } statuses[] = {
        {"invalid_request_error", 400}, {"BadRequestError", 400},  {"not_found_error", 404},
        {"rate_limit_error", 429},      {"overloaded_error", 503},
    };
    for (size_t i = 0; i < COUNT_OF(statuses); i++) {
        if (json_string_is(type, statuses[i].type))
            return statuses[i].status;
    }
    return 500;
}

struct engine_error api_read_error(struct slice text)
{
    struct json root;
    json_parse(text, &root, NULL);
    struct json response = json_get(root, "response");
    struct json inner = json_get(json_is_set(response) ? response : root, "error");
    struct json error = json_type(inner) == JSON_OBJECT ? inner : root;

    uint64_t code;
    bool has_code = json_to_unsigned(json_get(error, "code"), &code) && code >= 400 && code < 600;
    struct engine_error result = {has_code ? (int)code : status_of_type(json_get(error, "type"))};

    struct buffer storage = {0};
    struct slice message = json_string(json_get(error, "message"), &storage);
    message = message.data ? message : slice_trim(text);

    /* A message that is too long is cut between characters. */
    size_t length = MIN(message.length, sizeof result.message - 1);
    while (length > 0 && length < message.length && (message.data[length] & 0xc0) == 0x80)
        length--;
    snprintf(result.message, sizeof result.message, "%.*s",
             SLICE_PRINT(slice_first(message, length)));
    buffer_free(&storage);
    json_done();
    return result;
}

/* Neither vLLM nor SGLang has a code for this error, so their wordings are all there is to go by.
 */
bool api_error_is_context_length(struct slice body)
{
    static const char *const phrases[] = {"context length", "maximum model length", "max_model_len",
                                          "maximum allowed length"};
    struct slice start = slice_first(body, 4096);
    for (size_t i = 0; i < COUNT_OF(phrases); i++) {
        if (slice_find(start, slice_of(phrases[i])))
            return true;
    }
    return false;
}
