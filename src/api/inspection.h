/* The one function that decides what a request body means to the router. */
#pragma once

#include "api/endpoint.h"
#include "base/buffer.h"
#include "base/problem.h"
#include "key/routing_key.h"

enum body_format {
    BODY_NONE,
    BODY_JSON,
    BODY_MULTIPART,
    BODY_OPAQUE,
};

struct inspection_input {
    const struct endpoint *endpoint;
    enum body_format format;
    struct slice content_type;
    struct slice body;
    uint64_t seed;
};

/* Its slices borrow the body or `storage`. */
struct inspection {
    struct slice model; /* Absent if the request names none. */
    bool streamed;
    struct routing_key key;
    struct buffer storage;
};

enum inspection_status {
    INSPECTION_OK,
    INSPECTION_INVALID,
    INSPECTION_NO_MEMORY,
};

/* Any thread may call. Free the result whatever the status. */
enum inspection_status inspect_body(const struct inspection_input *input, struct inspection *result,
                                    struct problem *problem);
void inspection_free(struct inspection *inspection);
