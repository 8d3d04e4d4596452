#include "feeds/events/listing.h"

#include "base/json.h"
#include "feeds/events/sources.h"
#include "net/ip_address.h"
#include "net/resolver.h"

static bool is_own_address(const struct url *engine, struct slice host)
{
    struct ip_address address = ip_parse(host);
    if (!ip_is_set(address))
        return slice_is_caseless(host, engine->host);

    struct resolution known = resolve(engine->host);
    for (size_t i = 0; i < known.count; i++) {
        if (ip_equal(address, ip_from_socket(&known.addresses[i].any)))
            return true;
    }
    return false;
}

/* Appends the endpoint to connect to. Returns false if it is no TCP port on the engine's address.
 */
static bool append_endpoint(struct buffer *list, const struct url *engine, struct slice listed,
                            bool is_replay)
{
    const char *colon =
        slice_skip(&listed, "tcp://") ? memrchr(listed.data, ':', listed.length) : 0;
    uint64_t port;
    if (!colon || !slice_to_unsigned(slice_between(colon + 1, slice_end(listed)), &port) ||
        port == 0 || port > UINT16_MAX)
        return false;

    struct slice authority = slice_between(listed.data, colon);
    struct slice host = authority;
    if (slice_ends_with(host, "]") && slice_skip(&host, "["))
        host.length--;

    /* vLLM always binds a replay endpoint, but it would connect to a live one at 0.0.0.0. */
    if (slice_is(host, "*") || slice_is(host, "::") || (is_replay && slice_is(host, "0.0.0.0")))
        buffer_printf(list, "tcp://%s:%d", url_bracket(engine->host).text, (int)port);
    else if (is_own_address(engine, host))
        buffer_printf(list, "tcp://%.*s:%d", SLICE_PRINT(authority), (int)port);
    else
        return false;
    return true;
}

/* The answer is an object with a member for each data-parallel rank. Returns the highest plus 1. */
static uint32_t find_publishers(struct json answer, struct json publishers[KV_RANKS_MAX])
{
    uint32_t count = 0;
    struct json name, publisher;
    for (struct json_cursor at = json_members(answer); json_next_member(&at, &name, &publisher);) {
        uint64_t rank;
        if (slice_to_unsigned(json_raw_string(name), &rank) && rank < KV_RANKS_MAX &&
            json_string_is(json_get(publisher, "publisher"), "zmq")) {
            publishers[rank] = publisher;
            count = MAX(count, (uint32_t)rank + 1);
        }
    }
    return count;
}

/* The events of only some ranks would pass for the whole cache, so it is every rank or none. */
static bool read_answer(struct kv_listing *listing, struct json answer)
{
    const struct url *engine = &listing->engine->url;
    struct json publishers[KV_RANKS_MAX] = {0};
    uint32_t count = find_publishers(answer, publishers);
    listing->publishes = count > 0;
    if (count == 0)
        return problem_set(&listing->obstacle, "it lists no publisher at /kv_event_sources");

    for (uint32_t rank = 0; rank < count; rank++) {
        buffer_append_text(&listing->endpoints, rank > 0 ? "," : "");
        buffer_append_text(&listing->replay_endpoints, rank > 0 ? "," : "");
        if (!json_is_set(publishers[rank]))
            continue;

        struct slice live = json_raw_string(json_get(publishers[rank], "endpoint"));
        if (!append_endpoint(&listing->endpoints, engine, live, false))
            return problem_set(
                &listing->obstacle,
                "its endpoint '%.*s' is not a TCP port on its own address, so it "
                "needs --kv-event-source or --kv-event-bind",
                SLICE_PRINT(slice_is_word(live) ? slice_first(live, 100) : NO_SLICE));
        append_endpoint(&listing->replay_endpoints, engine,
                        json_raw_string(json_get(publishers[rank], "replay_endpoint")), true);
    }
    listing->has_failed = listing->endpoints.failed || listing->replay_endpoints.failed;
    return !listing->has_failed || problem_set(&listing->obstacle, "out of memory");
}

static void on_fetched(void *owner, const struct http_fetched *result)
{
    struct kv_listing *listing = owner;
    listing->fetch = NULL;
    listing->has_failed = result->status == 0 || result->status >= 500;

    if (listing->has_failed) {
        problem_set(&listing->obstacle, "/kv_event_sources failed: %s",
                    http_fetched_fault(result, "").message);
    } else {
        struct json answer = {0};
        if (result->status == 200)
            json_parse(result->body, &answer, NULL);
        buffer_clear(&listing->endpoints);
        buffer_clear(&listing->replay_endpoints);
        if (!read_answer(listing, answer))
            buffer_clear(&listing->endpoints);
        json_done();
        if (result->status != 200)
            problem_set(&listing->obstacle, "it answers /kv_event_sources with status %d",
                        result->status);
    }
    listing->answered(listing->owner);
}

bool kv_listing_ask(struct kv_listing *listing, struct http_pool *pool,
                    const struct options *options)
{
    struct http_fetch_plan plan = {
        .url = &listing->engine->url,
        .path = "/kv_event_sources",
        .bearer = options->api_key,
        .reply_bytes_max = MIB,
        .timeout_s = options->health_timeout_s,
    };
    listing->fetch = http_fetch_start(pool, &plan, on_fetched, listing);
    return listing->fetch != NULL;
}

static bool has_item(struct slice list, struct slice item)
{
    while (list.data) {
        if (slice_equal(slice_cut(&list, ','), item))
            return true;
    }
    return false;
}

bool kv_listings_clash(const struct kv_listing *one, const struct kv_listing *other)
{
    if (one == other || strcmp(one->engine->url.host, other->engine->url.host) != 0)
        return false;

    for (struct slice rest = buffer_slice(&one->endpoints); rest.data;) {
        struct slice endpoint = slice_cut(&rest, ',');
        if (endpoint.length > 0 && has_item(buffer_slice(&other->endpoints), endpoint))
            return true;
    }
    return false;
}

void kv_listing_free(struct kv_listing *listing)
{
    http_fetch_cancel(listing->fetch);
    buffer_free(&listing->endpoints);
    buffer_free(&listing->replay_endpoints);
}
