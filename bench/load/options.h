/* bench_load's command line. */
#pragma once

#include "load/request.h"

struct options {
    uint16_t port;
    size_t connections;
    size_t chats; /* No chat starts after this many, or after the duration. */
    size_t duration_ms;
    unsigned timeout_s;
    struct request_shape shape;

    /* Open the streams one by one, all with one prompt, and keep them until killed. */
    bool holds;
};

/* Exits on a bad argument. */
struct options options_parse(int argc, char **argv);
