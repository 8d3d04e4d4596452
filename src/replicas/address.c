#include "replicas/address.h"

static void append_unescaped(struct buffer *out, struct slice text)
{
    while (text.length > 0)
        buffer_append_byte(out, url_take_decoded(&text));
}

static void read_credentials(struct store_address *address, struct slice rest, const char *password)
{
    /* As for redis-cli, a lone word is the password, unless a password is given separately. */
    struct slice first = slice_cut(&rest, ':');
    append_unescaped(rest.data || password ? &address->user : &address->password, first);
    append_unescaped(&address->password, rest);
    if (address->password.length == 0)
        buffer_append_text(&address->password, password);
}

static bool read_authority(struct store_address *address, struct slice authority, bool tls)
{
    bool has_port = slice_find(authority, SLICE(":")) && !slice_ends_with(authority, "]");
    struct buffer text = {0};
    buffer_printf(&text, "%s://%.*s%s", tls ? "https" : "http", SLICE_PRINT(authority),
                  has_port ? "" : ":6379");
    struct problem unused; /* The message could quote a password whose @ was left out. */
    bool is_usable = url_parse(buffer_slice(&text), &address->url, &unused);
    buffer_free(&text);
    return is_usable;
}

bool store_address_read(struct store_address *address, const char *url, const char *password,
                        struct problem *problem)
{
    *address = (struct store_address){0};
    struct slice rest = slice_of(url);
    struct slice scheme = slice_cut(&rest, ':');
    bool tls = slice_is_caseless(scheme, "rediss") || slice_is_caseless(scheme, "valkeys");
    bool plain = slice_is_caseless(scheme, "redis") || slice_is_caseless(scheme, "valkey");
    if (!(tls || plain) || !slice_skip(&rest, "//"))
        return problem_set(problem, "--shared-state must start with redis:// or rediss://");

    /* The last @, since people paste passwords without escaping them. */
    const char *at = strrchr(rest.data, '@');
    read_credentials(address, at ? slice_between(rest.data, at) : NO_SLICE, password);
    if (at)
        rest = slice_of(at + 1);
    if (address->user.failed || address->password.failed)
        return problem_set(problem, "out of memory");
    if (address->user.length > 0 && address->password.length == 0)
        return problem_set(problem, "--shared-state names a user, but there is no password");

    if (slice_find(rest, SLICE("?")))
        return problem_set(problem, "--shared-state takes no query; a database goes after a slash");
    if (!read_authority(address, slice_cut(&rest, '/'), tls))
        return problem_set(problem, "--shared-state needs one host, with a port from 1 to 65535 "
                                    "if any; an IPv6 address goes in brackets");
    return rest.length == 0 || slice_to_unsigned(rest, &address->database) ||
           problem_set(problem, "--shared-state may end only in a database's number, such as /0");
}

void store_address_free(struct store_address *address)
{
    buffer_free(&address->user);
    buffer_free(&address->password);
}
