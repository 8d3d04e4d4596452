#include "access/browser.h"

static struct slice listed_origin(const struct options *options, size_t position)
{
    struct slice origin = slice_of(options->cors_origins.items[position]);
    origin.length -= slice_ends_with(origin, "/");
    return origin;
}

bool origin_is_listed(const struct options *options, struct slice origin)
{
    for (size_t i = 0; origin.data && i < options->cors_origins.count; i++) {
        if (slice_equal_caseless(listed_origin(options, i), origin))
            return true;
    }
    return false;
}

static bool origin_has_host(struct slice origin, struct slice host)
{
    if (!slice_skip(&origin, "https://"))
        slice_skip(&origin, "http://");
    return slice_equal_caseless(origin, host);
}

static bool host_is_listed(const struct options *options, struct slice host)
{
    for (size_t i = 0; i < options->cors_origins.count; i++) {
        if (origin_has_host(listed_origin(options, i), host))
            return true;
    }
    return false;
}

/* Nobody can register an address, or a name without a dot. */
static bool is_domain_name(struct slice host)
{
    if (slice_starts_with(host, "["))
        return false;

    struct slice name = slice_cut(&host, ':');
    bool has_dot = false;
    bool is_address = true;
    for (size_t i = 0; i < name.length; i++) {
        has_dot |= name.data[i] == '.';
        is_address &= name.data[i] == '.' || (name.data[i] >= '0' && name.data[i] <= '9');
    }
    return has_dot && !is_address;
}

static bool may_be_from_page(const struct http_request *request)
{
    const struct http_head *head = &request->head;
    struct slice site = http_head_find(head, "sec-fetch-site");
    if (site.data)
        return !slice_is(site, "none"); /* "none" means that the user typed the address. */

    /* Some WebSocket libraries make an Origin of the URL, but send nothing else that browsers do.
     */
    if (request->is_websocket && !http_head_find(head, "user-agent").data &&
        !http_head_find(head, "accept-language").data)
        return browser_is_cross_site(request);
    if (http_head_find(head, "origin").data)
        return true;
    if (!slice_is(request->method, "GET") && !slice_is(request->method, "HEAD"))
        return false;

    /*
     * A same-origin GET over plain HTTP has neither header. Some browsers let a page replace
     * User-Agent, but they always send Accept-Language. So does Node's fetch, which is no browser
     * and can be told by its Sec-Fetch-Mode.
     */
    return slice_starts_with(http_head_find(head, "user-agent"), "Mozilla/") ||
           (http_head_find(head, "accept-language").data &&
            !http_head_find(head, "sec-fetch-mode").data);
}

bool browser_is_cross_site(const struct http_request *request)
{
    struct slice site = http_head_find(&request->head, "sec-fetch-site");
    if (site.data)
        return !slice_is(site, "same-origin") && !slice_is(site, "none");

    struct slice origin = http_head_find(&request->head, "origin");
    return origin.data && !origin_has_host(origin, http_head_find(&request->head, "host"));
}

bool browser_uses_unlisted_name(const struct options *options, const struct http_request *request)
{
    if (!may_be_from_page(request))
        return false;
    struct slice host = http_head_find(&request->head, "host");
    return is_domain_name(host) && !host_is_listed(options, host);
}

bool browser_is_on_foreign_page(const struct options *options, const struct http_request *request)
{
    if (!may_be_from_page(request) || strings_contain(&options->cors_origins, "*") ||
        origin_is_listed(options, http_head_find(&request->head, "origin")))
        return false;
    return browser_is_cross_site(request) || browser_uses_unlisted_name(options, request);
}
