#include "access/guard.h"

#include "access/browser.h"
#include "http/headers.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdio.h>

enum {
    ADDRESS_BITS = 128,
    FOUR_OFFSET_BITS = 96
};

static struct in6_addr widen(struct in_addr four)
{
    struct in6_addr six = {.s6_addr = {[10] = 0xff, [11] = 0xff}};
    memcpy(&six.s6_addr[FOUR_OFFSET_BITS / 8], &four, sizeof four);
    return six;
}

static bool read_network(struct slice rest, struct network *network)
{
    char text[INET6_ADDRSTRLEN + 1];
    struct slice address = slice_cut(&rest, '/');
    snprintf(text, sizeof text, "%.*s", SLICE_PRINT(address));

    struct in_addr four;
    unsigned offset = inet_pton(AF_INET, text, &four) == 1 ? FOUR_OFFSET_BITS : 0;
    if (offset)
        network->address = widen(four);
    else if (inet_pton(AF_INET6, text, &network->address) != 1)
        return false;

    uint64_t bits = ADDRESS_BITS - offset;
    if (rest.data && (!slice_to_unsigned(rest, &bits) || bits > ADDRESS_BITS - offset))
        return false;
    network->bits = offset + (unsigned)bits;
    return true;
}

static bool read_networks(struct networks *networks, const struct strings *given, const char *flag,
                          struct problem *problem)
{
    for (size_t i = 0; i < given->count; i++) {
        for (struct slice rest = slice_of(given->items[i]); rest.length > 0;) {
            struct slice text = slice_trim(slice_cut(&rest, ','));
            if (networks->count == NETWORKS_MAX ||
                !read_network(text, &networks->items[networks->count++]))
                return problem_set(problem,
                                   "%s cannot be '%.*s': give up to %d networks such as 10.0.0.0/8",
                                   flag, SLICE_PRINT(text), NETWORKS_MAX);
        }
    }
    return true;
}

bool guard_init(struct guard *guard, const struct options *options, struct problem *problem)
{
    if (!read_networks(&guard->admins, &options->admin_networks, "--admin-allow", problem) ||
        !read_networks(&guard->gateways, &options->gateway_networks, "--tenant-header-allow",
                       problem))
        return false;
    if (!options->tenant_header != (guard->gateways.count == 0))
        return problem_set(problem, "--tenant-header and --tenant-header-allow need each other, "
                                    "since any client could send the header");
    if (options->tenant_header && !slice_has_only(slice_of(options->tenant_header), isalnum, "-_."))
        return problem_set(problem, "--tenant-header takes a header's name, such as x-tenant");

    if (!options->admin_key)
        return true;
    return key_set_add(&guard->key, slice_of(options->admin_key), problem) ||
           problem_set(problem, "--admin-key: %s", problem->message);
}

void guard_free(struct guard *guard)
{
    key_set_free(&guard->key);
}

static bool is_within(const struct in6_addr *address, const struct network *network)
{
    for (unsigned bit = 0; bit < network->bits; bit++) {
        if ((address->s6_addr[bit / 8] ^ network->address.s6_addr[bit / 8]) & 0x80 >> bit % 8)
            return false;
    }
    return true;
}

static bool is_loopback(const struct in6_addr *address)
{
    return IN6_IS_ADDR_LOOPBACK(address) ||
           (IN6_IS_ADDR_V4MAPPED(address) && address->s6_addr[FOUR_OFFSET_BITS / 8] == 127);
}

/* A page that has rebound its own name to 127.0.0.1 still sends that name. */
static bool names_loopback(struct slice host)
{
    struct network network;
    struct slice name = slice_cut(&host, slice_skip(&host, "[") ? ']' : ':');
    return slice_is_caseless(name, "localhost") ||
           (read_network(name, &network) && is_loopback(&network.address));
}

/* A proxy on this host makes everyone look local. */
static bool is_forwarded(struct slice headers)
{
    struct http_header header;
    while (http_next_header(&headers, &header)) {
        if (slice_is_caseless(slice_first(header.name, strlen("x-forwarded-")), "x-forwarded-") ||
            slice_is_caseless(header.name, "forwarded") || slice_is_caseless(header.name, "via") ||
            slice_is_caseless(header.name, "x-real-ip"))
            return true;
    }
    return false;
}

static struct in6_addr peer_address(struct http_exchange *exchange)
{
    struct sockaddr_storage peer = {0};
    http_exchange_peer(exchange, &peer);
    return peer.ss_family == AF_INET6 ? ((const struct sockaddr_in6 *)&peer)->sin6_addr
                                      : widen(((const struct sockaddr_in *)&peer)->sin_addr);
}

bool guard_is_local(struct http_exchange *exchange)
{
    struct slice headers = http_exchange_request(exchange)->head.headers;
    if (!names_loopback(http_find_header(headers, "host")) || is_forwarded(headers))
        return false;
    struct in6_addr address = peer_address(exchange);
    return is_loopback(&address);
}

static bool is_from(const struct networks *networks, struct http_exchange *exchange)
{
    struct in6_addr address = peer_address(exchange);
    for (size_t i = 0; i < networks->count; i++) {
        if (is_within(&address, &networks->items[i]))
            return true;
    }
    return false;
}

bool guard_is_gateway(const struct guard *guard, struct http_exchange *exchange)
{
    return is_from(&guard->gateways, exchange);
}

int guard_judge(const struct guard *guard, const struct options *options,
                struct http_exchange *exchange, const char **cause)
{
    const struct http_request *request = http_exchange_request(exchange);
    *cause = "this route does not answer a page from another site";
    if (browser_is_cross_site(request))
        return 403;

    bool is_allowed = is_from(&guard->admins, exchange);
    if (is_allowed && !browser_uses_unlisted_name(options, request))
        return 0;

    if (guard->key.is_required) {
        *cause = "this route needs the key of --admin-key, as a bearer token";
        return key_set_has(&guard->key, key_shown_in(request->head.headers)) ? 0 : 401;
    }
    if (is_allowed) {
        *cause = "a browser that calls the router by a domain name needs --admin-key, or that "
                 "name's origin in --cors-allowed-origins";
        return 403;
    }
    *cause = "this route needs --admin-key or a source in --admin-allow; with neither, it answers "
             "only a direct request to a loopback address";
    return guard->admins.count == 0 && guard_is_local(exchange) ? 0 : 403;
}
