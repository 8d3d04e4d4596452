/*
 * Host names to addresses, for the whole process, without ever waiting. A name has at most one
 * lookup under way, on a thread of its own, and its last answer is used meanwhile; so a name whose
 * server is slow holds up no other.
 */
#pragma once

#include <netinet/in.h>
#include <stddef.h>

enum {
    ADDRESSES_MAX = 8
};

union address {
    struct sockaddr any;
    struct sockaddr_in four;
    struct sockaddr_in6 six;
};

/* With no addresses and no fault, the lookup is still under way: ask again shortly. */
struct resolution {
    union address addresses[ADDRESSES_MAX]; /* Their ports are zero. */
    size_t count;
    const char *fault;
};

struct resolution resolve(const char *host);
