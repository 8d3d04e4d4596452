/* Why recent requests went where they did, and where another would go. */
#include "admin/admin.h"

#include "base/json.h"
#include "proxy/respond.h"

/* A longer body would hold up the loop. */
#define GUESSED_BYTES_MAX MIB

enum {
    LISTED_BY_DEFAULT = 100,
    LISTED_MAX = 1000
};

void admin_decisions(struct proxy *proxy, struct http_exchange *exchange)
{
    char storage[PATH_BYTES_MAX];
    struct slice target = http_exchange_request(exchange)->target;
    struct slice asked = query_find(target, "limit", storage);
    uint64_t limit = LISTED_BY_DEFAULT;
    if (asked.data && (!slice_to_unsigned(asked, &limit) || limit < 1 || limit > LISTED_MAX)) {
        respond_error(proxy, exchange, 400, "limit must be a whole number from 1 to 1000");
        return;
    }

    struct journal_query query = {(uint64_t)proxy->router->options->recent_decisions, limit};
    query.id = query_find(target, "id_prefix", storage);
    query.is_prefix = query.id.data != NULL;
    if (!query.is_prefix)
        query.id = query_find(target, "id", storage);

    struct buffer body = {0};
    buffer_append_text(&body, "{\"decisions\":[");
    if (query.kept > 0)
        journal_read(&proxy->router->journal, &query, &body);
    buffer_append_text(&body, "]}");
    respond(proxy, exchange, 200, "application/json", &body);
}

void admin_decision(struct proxy *proxy, struct http_exchange *exchange)
{
    char storage[PATH_BYTES_MAX];
    struct journal_query query = {
        .kept = (uint64_t)proxy->router->options->recent_decisions,
        .limit = 1,
        .id = path_parameter(http_exchange_request(exchange)->target, 2, storage),
    };

    struct buffer body = {0};
    if (query.kept > 0 && query.id.data && journal_read(&proxy->router->journal, &query, &body) > 0)
        respond(proxy, exchange, 200, "application/json", &body);
    else
        respond_error(proxy, exchange, 404,
                      "no recent request has that id; --recent-decisions sets how many are kept");
}

/* Without ?path=, the usual route for a body of that shape. */
static struct slice guess_path(struct slice body)
{
    struct json root;
    json_parse(body, &root, NULL);
    if (json_is_set(json_get(root, "prompt")))
        return SLICE("/v1/completions");
    if (json_is_set(json_get(root, "input")))
        return SLICE("/v1/responses");
    return json_is_set(json_get(root, "system")) ? SLICE("/v1/messages")
                                                 : SLICE("/v1/chat/completions");
}

void admin_explain(struct proxy *proxy, struct http_exchange *exchange)
{
    const struct http_request *request = http_exchange_request(exchange);
    char storage[PATH_BYTES_MAX];
    struct slice path = query_find(request->target, "path", storage);
    if (!path.data && request->body.length > GUESSED_BYTES_MAX) {
        respond_error(proxy, exchange, 400, "for a body over 1 MiB, give its route in ?path=");
        return;
    }

    const struct endpoint *endpoint =
        endpoint_find(path.data ? path : guess_path(buffer_slice(&request->body)));
    if (endpoint)
        proxy_serve(proxy, exchange, endpoint, true);
    else
        respond_error(proxy, exchange, 400,
                      "path must be an inference path, such as /v1/completions");
}
