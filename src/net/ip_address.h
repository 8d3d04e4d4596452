/* IP addresses of either family in one form, so that they compare as bytes. */
#pragma once

#include "base/slice.h"

#include <netinet/in.h>

struct ip_address {
    struct in6_addr bytes; /* IPv4 is mapped into IPv6. All zeros means none, or any. */
};

struct ip_text {
    char text[INET6_ADDRSTRLEN];
};

/* None, if the text is not an address. */
struct ip_address ip_parse(struct slice text);
struct ip_address ip_from_socket(const struct sockaddr *address);
struct ip_text ip_format(struct ip_address address);

/* Our own address on the route to `peer`, or none. Sends nothing. */
struct ip_address ip_facing(struct ip_address peer);

static inline bool ip_equal(struct ip_address left, struct ip_address right)
{
    return memcmp(&left, &right, sizeof left) == 0;
}

static inline bool ip_is_set(struct ip_address address)
{
    return !ip_equal(address, (struct ip_address){0});
}
