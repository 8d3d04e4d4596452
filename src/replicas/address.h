/* Where the store is, and how to be let in. */
#pragma once

#include "base/buffer.h"
#include "base/url.h"

struct store_address {
    struct url url; /* Only the `authority` is meaningful, and it may be logged. */
    struct buffer user;
    struct buffer password;
    uint64_t database;
};

/*
 * `password` may be NULL, and counts if the URL has none. `problem` never quotes either. Free the
 * address whatever the result.
 */
bool store_address_read(struct store_address *address, const char *url, const char *password,
                        struct problem *problem);
void store_address_free(struct store_address *address);
