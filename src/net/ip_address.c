#include "net/ip_address.h"

#include "net/resolver.h"

#include <arpa/inet.h>
#include <unistd.h>

enum {
    IPV4_OFFSET = 12
};

static struct ip_address from_ipv4(struct in_addr ipv4)
{
    struct ip_address address = {0};
    if (ipv4.s_addr != INADDR_ANY) {
        memset(&address.bytes.s6_addr[IPV4_OFFSET - 2], 0xff, 2);
        memcpy(&address.bytes.s6_addr[IPV4_OFFSET], &ipv4, sizeof ipv4);
    }
    return address;
}

struct ip_address ip_parse(struct slice text)
{
    struct ip_text terminated = {0};
    struct ip_address address = {0};
    struct in_addr ipv4;
    if (text.length == 0 || text.length >= sizeof terminated.text)
        return address;

    memcpy(terminated.text, text.data, text.length);
    if (inet_pton(AF_INET, terminated.text, &ipv4) == 1)
        return from_ipv4(ipv4);
    inet_pton(AF_INET6, terminated.text, &address.bytes);
    return address;
}

struct ip_address ip_from_socket(const struct sockaddr *address)
{
    const void *either = address;
    if (address->sa_family == AF_INET)
        return from_ipv4(((const struct sockaddr_in *)either)->sin_addr);
    return (struct ip_address){((const struct sockaddr_in6 *)either)->sin6_addr};
}

struct ip_text ip_format(struct ip_address address)
{
    struct ip_text out = {0};
    if (IN6_IS_ADDR_V4MAPPED(&address.bytes))
        inet_ntop(AF_INET, &address.bytes.s6_addr[IPV4_OFFSET], out.text, sizeof out.text);
    else
        inet_ntop(AF_INET6, &address.bytes, out.text, sizeof out.text);
    return out;
}

struct ip_address ip_facing(struct ip_address peer)
{
    /* Connecting a datagram socket only picks a route, so any port will do. */
    union address address = {.six = {AF_INET6, htons(1), .sin6_addr = peer.bytes}};
    if (IN6_IS_ADDR_V4MAPPED(&peer.bytes)) {
        address.four = (struct sockaddr_in){AF_INET, htons(1)};
        memcpy(&address.four.sin_addr, &peer.bytes.s6_addr[IPV4_OFFSET],
               sizeof address.four.sin_addr);
    }

    int descriptor = socket(address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (descriptor < 0)
        return (struct ip_address){0};
    socklen_t size = sizeof address;
    bool routed = connect(descriptor, &address.any, size) == 0 &&
                  getsockname(descriptor, &address.any, &size) == 0;
    close(descriptor);
    return routed ? ip_from_socket(&address.any) : (struct ip_address){0};
}
