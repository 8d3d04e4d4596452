/*
 * Host names to addresses, for the whole process, without ever waiting. A name has at most one
 * lookup under way, on a thread of its own, and its last answer is used meanwhile; so a name whose
 * server is slow holds up no other.
 */
#pragma once

#include "base/buffer.h"

#include <netinet/in.h>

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

/*
 * For a caller that wants every address, and wants them fresh. False means that a lookup is under
 * way: ask again shortly. Otherwise `*fault` says why there is no answer, or else is NULL, and a
 * `union address` has been appended for each address. A name that does not exist has none.
 */
bool resolve_all(const char *host, struct buffer *addresses, const char **fault);
