#include "api/errors.h"

#include "base/json.h"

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
