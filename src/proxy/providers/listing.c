#include "proxy/providers/listing.h"

#include "base/json.h"
#include "base/log.h"
#include "http/fetch.h"

#include <stdlib.h>

struct inquiry {
    struct providers *providers;
    const struct provider *provider;
    struct http_fetch *fetch;
};

struct provider_listing {
    struct http_pool pool;
    size_t count;
    struct inquiry inquiries[];
};

static bool lists(struct json cards, const char *id)
{
    struct json card;
    for (struct json_cursor at = json_items(cards); json_next_item(&at, &card);) {
        if (json_string_is(json_get(card, "id"), id))
            return true;
    }
    return false;
}

static void withdraw_unlisted(const struct inquiry *inquiry, struct json cards)
{
    size_t count;
    struct provided_model *models = providers_models(inquiry->providers, &count);
    for (size_t i = 0; i < count; i++) {
        if (models[i].provider != inquiry->provider || lists(cards, models[i].id))
            continue;
        models[i].withdrawn = true;
        log_warning("provider %s does not list %s, so %s is not offered", inquiry->provider->name,
                    models[i].id, models[i].name);
    }
}

static void on_listed(void *owner, const struct http_fetched *result)
{
    struct inquiry *inquiry = owner;
    const char *name = inquiry->provider->name;
    inquiry->fetch = NULL;

    struct json root;
    struct json first;
    json_parse(result->status == 200 ? result->body : SLICE("{}"), &root, NULL);
    struct json cards = json_get(root, "data");
    struct json_cursor start = json_items(cards);

    if (json_next_item(&start, &first)) {
        withdraw_unlisted(inquiry, cards);
        log_info("provider %s has listed its models", name);
    } else if (result->status == 0) {
        log_warning("provider %s lists no models (%s); all are offered", name, result->cause);
    } else {
        log_warning("provider %s lists no models (status %d); all are offered", name,
                    result->status);
    }
    json_done();
}

struct provider_listing *provider_listing_start(struct loop *loop, struct providers *providers)
{
    size_t count;
    const struct provider *items = providers_list(providers, &count);
    struct provider_listing *listing = calloc(1, sizeof *listing + count * sizeof(struct inquiry));
    if (!listing)
        return NULL;
    http_pool_init(&listing->pool, loop, 0);

    for (; listing->count < count; listing->count++) {
        const struct provider *provider = &items[listing->count];
        struct http_fetch_plan plan = {
            .url = &provider->url,
            .path = "/v1/models",
            .headers = buffer_slice(&provider->headers),
            .reply_bytes_max = 16 * MIB,
            .timeout_s = provider->timeout_s,
        };
        struct inquiry *inquiry = &listing->inquiries[listing->count];
        *inquiry = (struct inquiry){providers, provider};
        inquiry->fetch = http_fetch_start(&listing->pool, &plan, on_listed, inquiry);
    }
    return listing;
}

void provider_listing_stop(struct provider_listing *listing)
{
    if (!listing)
        return;
    for (size_t i = 0; i < listing->count; i++)
        http_fetch_cancel(listing->inquiries[i].fetch);
    http_pool_empty(&listing->pool);
    free(listing);
}
