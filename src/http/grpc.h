/* Unary gRPC calls to one server, one at a time, over an HTTP/2 connection that is kept. */
#pragma once

#include "base/loop.h"
#include "base/url.h"

/* Those that we tell apart. */
enum grpc_status {
    GRPC_OK = 0,
    GRPC_CANCELLED = 1,
    GRPC_UNKNOWN = 2,
    GRPC_DEADLINE_EXCEEDED = 4,
    GRPC_RESOURCE_EXHAUSTED = 8,
    GRPC_ABORTED = 10,
    GRPC_OUT_OF_RANGE = 11,
    GRPC_UNAVAILABLE = 14,
    GRPC_DATA_LOSS = 15,
};

enum {
    GRPC_METADATA_MAX = 32
};

struct grpc_plan {
    const char *method;    /* Such as /package.Service/Method. */
    struct slice metadata; /* Header lines, each with its ending. */
    struct slice message;  /* Copied. */
    double timeout_s;
};

/* Borrowed for the moment. A connection that fails gives GRPC_UNAVAILABLE. */
struct grpc_result {
    int status;
    const char *cause;
    struct slice message; /* At most its first 64 KiB. */
    double retry_after_s; /* How long the server asks to be left alone, or zero. */
};

/* Ends the call, and is never called from inside grpc_call. It may make the next call. */
typedef void grpc_done(void *owner, const struct grpc_result *result);

struct grpc_channel;

/* Borrows `url`, whose TLS context must offer HTTP/2. NULL means out of memory. */
struct grpc_channel *grpc_channel_create(struct loop *loop, const struct url *url, grpc_done *done,
                                         void *owner);

/* Accepts NULL. A call under way ends without a word. */
void grpc_channel_destroy(struct grpc_channel *channel);

/* Borrows the plan's method and metadata until the call ends. False means out of memory. */
bool grpc_call(struct grpc_channel *channel, const struct grpc_plan *plan);
