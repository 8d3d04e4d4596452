/* The router's own errors, in the shapes that the official clients understand. */
#pragma once

#include "base/buffer.h"

struct api_error {
    int status;
    const char *message;
    const char *request_id;
};

void api_write_error(struct buffer *out, const struct api_error *error);

/* The same as an event, to end a stream that has begun. */
void api_write_error_event(struct buffer *out, const struct api_error *error, bool anthropic);

/* What an engine's error reply or error event says, in any of the APIs' shapes. */
struct engine_error {
    int status; /* 500 if the error names none. */
    char message[1024];
};

/* Text that is not such an error becomes the message. */
struct engine_error api_read_error(struct slice text);

/* Whether an engine's error says that the prompt and its reply would not fit its context. */
bool api_error_is_context_length(struct slice body);
