/* The name by which a client, the router's log and an engine can speak of one request. */
#pragma once

#include "base/random.h"
#include "config/options.h"
#include "http/server.h"

enum {
    REQUEST_ID_BYTES_MAX = 200
};

struct request_id {
    char text[REQUEST_ID_BYTES_MAX + 1];
};

/* Takes the client's id if it sent a usable one, and otherwise makes a new one. */
void request_id_assign(struct request_id *id, const struct http_request *request,
                       const struct options *options, struct random *random);
