#include "base/url.h"

#include "base/buffer.h"
#include "base/hash.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdio.h>

static bool store(char *field, size_t size, struct slice value)
{
    if (value.length >= size)
        return false;
    if (value.length > 0)
        memcpy(field, value.data, value.length);
    field[value.length] = '\0';
    return true;
}

static const char *parse_authority(struct slice rest, struct url *url)
{
    if (!store(url->authority, sizeof url->authority, rest))
        return "its host is too long";

    bool bracketed = slice_skip(&rest, "[");
    struct slice host = slice_cut(&rest, bracketed ? ']' : ':');
    if (host.length == 0 || !store(url->host, sizeof url->host, host))
        return "it has no usable host (an IPv6 address goes in brackets)";

    if (bracketed) {
        struct in6_addr address;
        if (!rest.data || !slice_has_only(host, isalnum, ":.") ||
            inet_pton(AF_INET6, url->host, &address) != 1)
            return "its brackets do not hold an IPv6 address";
        if (rest.length == 0)
            rest = NO_SLICE;
        else if (!slice_skip(&rest, ":"))
            return "only a colon and a port may follow its brackets";
    } else if (!slice_has_only(host, isalnum, "-._")) {
        return "its host is not a name or an address";
    }

    uint64_t port = url->tls ? 443 : 80;
    if (rest.data && (!slice_to_unsigned(rest, &port) || port == 0 || port > UINT16_MAX))
        return "its port is not a number from 1 to 65535";
    url->port = (uint16_t)port;
    return NULL;
}

static const char *parse(struct slice text, struct url *url)
{
    struct slice rest = text;
    struct slice scheme = slice_cut(&rest, ':');
    url->tls = slice_is_caseless(scheme, "https");
    if (slice_is_caseless(scheme, "grpc"))
        return "kvroute lacks gRPC workers, so give the engine's HTTP address";
    if ((!url->tls && !slice_is_caseless(scheme, "http")) || !slice_skip(&rest, "//"))
        return "it does not start with http:// or https://";
    if (slice_find(rest, SLICE(" ")) && slice_find(rest, SLICE("://")))
        return "it is several URLs in one argument";
    if (slice_find(rest, SLICE(",")))
        return "it holds a comma, and this list is separated by spaces";

    struct slice after_authority = rest;
    struct slice authority = slice_cut(&after_authority, '/');
    const char *fault = parse_authority(authority, url);
    if (fault)
        return fault;

    /* People paste the base URL of their OpenAI client, which ends in /v1. */
    struct slice path = slice_after(rest, authority.length);
    while (slice_ends_with(path, "/"))
        path.length--;
    if (slice_ends_with(path, "/v1"))
        path.length -= 3;
    if (!slice_has_only(path, isalnum, "/-._~%:+="))
        return "its path holds a query, a space or another character that needs escaping";
    if (!store(url->path, sizeof url->path, path) ||
        !store(url->text, sizeof url->text, slice_between(text.data, slice_end(path))))
        return "it is too long";

    url->origin = hash_bytes(slice_of(url->host), (uint64_t)url->port << 1 | url->tls);
    return NULL;
}

bool url_parse(struct slice text, struct url *url, struct problem *problem)
{
    *url = (struct url){0};
    text = slice_trim(text);

    /* Not quoted, since it would put the password in a log. */
    if (slice_find(text, SLICE("@")))
        return problem_set(problem, "a URL may not hold credentials or an @");

    const char *fault = parse(text, url);
    return !fault ||
           problem_set(problem, "'%.*s' is not a usable URL: %s", SLICE_PRINT(text), fault);
}

int url_cut_rank(struct slice *name)
{
    const char *at = name->length > 0 ? memrchr(name->data, '@', name->length) : NULL;
    uint64_t rank;
    if (!at || !slice_to_unsigned(slice_between(at + 1, slice_end(*name)), &rank) ||
        rank > INT16_MAX)
        return -1;
    *name = slice_between(name->data, at);
    return (int)rank;
}

struct bracketed url_bracket(const char *host)
{
    struct bracketed result;
    snprintf(result.text, sizeof result.text, strchr(host, ':') ? "[%s]" : "%s", host);
    return result;
}

char url_take_decoded(struct slice *rest)
{
    bool escape = rest->length >= 3 && rest->data[0] == '%';
    int high = escape ? hex_digit_value(rest->data[1]) : -1;
    int low = escape ? hex_digit_value(rest->data[2]) : -1;

    char byte = rest->data[0];
    if (high >= 0 && low >= 0) {
        byte = (char)(high << 4 | low);
        *rest = slice_after(*rest, 2);
    }
    *rest = slice_after(*rest, 1);
    return byte;
}

void url_escape(struct buffer *out, struct slice text)
{
    for (size_t i = 0; i < text.length; i++) {
        unsigned char byte = (unsigned char)text.data[i];
        if (isalnum(byte) || (byte != '\0' && strchr("-._~", byte)))
            buffer_append_byte(out, (char)byte);
        else
            buffer_printf(out, "%%%02X", byte);
    }
}
