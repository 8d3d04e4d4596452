#include "proxy/clients.h"

#include "access/browser.h"
#include "base/clock.h"
#include "proxy/respond.h"

#include <stdlib.h>

static const char refusal[] = "the API key is missing or not valid";
static const char outage[] = "the API key cannot be checked just now (--api-key-validation-urls)";

struct applicant {
    struct proxy *proxy;
    struct http_exchange *exchange;
    void (*serve)(struct proxy *proxy, struct http_exchange *exchange);
    struct validation *validation;
};

static bool has_plain_keys(const struct router *router)
{
    return router->client_keys.is_required || router->validators;
}

static bool checks_keys(const struct router *router)
{
    return has_plain_keys(router) || router->tenants->listing.is_given;
}

static bool has_engines_key(const struct options *options)
{
    return options->api_key && options->api_key[0];
}

static bool shows_engines_key(const struct options *options, const struct http_request *request)
{
    return has_engines_key(options) &&
           keys_equal(key_shown_in(request->head.headers), slice_of(options->api_key));
}

/*
 * A page can make up a key, so one that the router does not know counts only where an engine is
 * sure to check it. vLLM checks keys under /v1 alone, and a provider is sent the router's own key.
 */
static bool engine_will_check_key(const struct router *router, const struct http_request *request)
{
    return has_engines_key(router->options) && !router->providers &&
           slice_is(request->method, "POST") && slice_starts_with(request->path, "/v1/") &&
           http_head_find(&request->head, "authorization").data;
}

int client_screen_page(const struct router *router, const struct http_request *request,
                       const char **cause)
{
    *cause = "a web page needs a key that the router knows, or its origin in "
             "--cors-allowed-origins; so does a browser that calls the router by a domain name";
    bool may_pass = !browser_is_on_foreign_page(router->options, request) ||
                    shows_engines_key(router->options, request) ||
                    engine_will_check_key(router, request);
    return may_pass ? 0 : 403;
}

/* Engines that have a key were meant to be closed, and the router must not open them unasked. */
static bool is_stranger(const struct options *options, struct http_exchange *exchange)
{
    const struct http_request *request = http_exchange_request(exchange);
    return has_engines_key(options) && !options->lends_api_key &&
           !http_head_find(&request->head, "authorization").data && !guard_is_local(exchange) &&
           !shows_engines_key(options, request);
}

bool client_is_known(const struct router *router, const struct http_request *request)
{
    const char *unused;
    if (!checks_keys(router))
        return client_screen_page(router, request, &unused) == 0;

    bool has_expired;
    struct slice key = key_shown_in(request->head.headers);
    struct tenant *tenant = tenants_find_by_key(router->tenants, key, &has_expired);
    tenant_release(tenant);
    return tenant || key_set_has(&router->client_keys, key) ||
           (router->validators && validators_recall(router->validators, key) == KEY_ACCEPTED);
}

/* Absent unless a gateway names a tenant. Of two such headers one is its client's, so none is good.
 */
static struct slice find_tenant_name(const struct router *router, struct http_exchange *exchange)
{
    const char *wanted = router->options->tenant_header;
    struct slice headers = http_exchange_request(exchange)->head.headers;
    struct slice name = NO_SLICE;
    for (struct http_header header; wanted && http_next_header(&headers, &header);) {
        if (slice_is_caseless(header.name, wanted))
            name = name.data ? SLICE("") : header.value;
    }
    return name.data && guard_is_gateway(&router->guard, exchange) ? name : NO_SLICE;
}

static int screen_key(struct router *router, struct http_request *request, bool is_from_gateway,
                      const char **cause)
{
    bool has_expired;
    struct slice key = key_shown_in(request->head.headers);
    struct tenant *tenant = tenants_find_by_key(router->tenants, key, &has_expired);
    tenant_release(tenant);
    request->is_from_tenant = tenant;
    request->credential_is_ours = tenant || key_set_has(&router->client_keys, key);

    *cause = has_expired ? "the API key has expired" : refusal;
    if (has_expired)
        return 401;
    if (request->credential_is_ours)
        return 0;
    if (is_from_gateway && !has_plain_keys(router))
        return client_screen_page(router, request, cause);
    return router->validators && validators_recall(router->validators, key) != KEY_REFUSED ? 0
                                                                                           : 401;
}

int client_screen(struct router *router, struct http_exchange *exchange, const char **cause)
{
    struct http_request *request = http_exchange_request(exchange);
    struct slice name = find_tenant_name(router, exchange);
    request->is_stranger =
        !checks_keys(router) && !name.data && is_stranger(router->options, exchange);
    int status = checks_keys(router) ? screen_key(router, request, name.data, cause)
                                     : client_screen_page(router, request, cause);
    if (status != 0 || !name.data)
        return status;

    struct tenant *tenant = tenants_find(router->tenants, name);
    tenant_release(tenant);
    request->is_from_tenant = true;
    *cause = "--tenant-header must come once, and name a tenant that --tenants-file allows, in one "
             "word of at most 64 bytes";
    return tenant ? 0 : 403;
}

bool client_find_tenant(struct proxy *proxy, struct http_exchange *exchange, struct tenant **tenant)
{
    const struct http_request *request = http_exchange_request(exchange);
    *tenant = NULL;
    if (!request->is_from_tenant)
        return true;

    bool has_expired;
    struct tenants *tenants = proxy->router->tenants;
    struct slice name = find_tenant_name(proxy->router, exchange);
    *tenant = name.data
                  ? tenants_find(tenants, name)
                  : tenants_find_by_key(tenants, key_shown_in(request->head.headers), &has_expired);
    if (!*tenant)
        respond_error(proxy, exchange, 401, refusal);
    return *tenant;
}

static bool has_own_credential(const struct options *options, const struct http_request *request)
{
    return !request->credential_is_ours && !shows_engines_key(options, request);
}

bool client_may_use_engines(const struct router *router, struct http_exchange *exchange)
{
    const struct options *options = router->options;
    const struct http_request *request = http_exchange_request(exchange);
    bool shows_other_key = has_own_credential(options, request) &&
                           http_head_find(&request->head, "authorization").data;
    return checks_keys(router) || !has_engines_key(options) ||
           (!request->is_stranger && !shows_other_key);
}

void client_write_own_credential(const struct options *options, const struct http_request *request,
                                 struct buffer *out)
{
    const char *name =
        http_head_find(&request->head, "authorization").data ? "authorization" : "x-api-key";
    struct slice value = http_head_find(&request->head, name);
    if (value.data && has_own_credential(options, request))
        http_write_header(out, name, value);
}

bool client_key_is_in_force(const struct router *router, const struct key_digest *digest)
{
    const struct tenant_listing *listing = &router->tenants->listing;
    const struct tenant_key *key = tenant_listing_find_key(listing, digest);
    if (key && !key->is_revoked)
        return clock_unix_s() < key->expires_unix_s;
    return !checks_keys(router) || key_set_has_digest(&router->client_keys, digest);
}

void client_write_credential(const struct options *options, const struct http_request *request,
                             struct buffer *out)
{
    struct slice given = http_head_find(&request->head, "authorization");
    if (given.data && !request->credential_is_ours)
        http_write_header(out, "authorization", given);
    else if (has_engines_key(options) && !request->is_stranger)
        http_write_bearer(out, options->api_key);
}

static void decide(const struct applicant *applicant, enum key_verdict verdict)
{
    if (verdict == KEY_ACCEPTED)
        applicant->serve(applicant->proxy, applicant->exchange);
    else if (verdict == KEY_REFUSED)
        respond_error(applicant->proxy, applicant->exchange, 401, refusal);
    else
        respond_error(applicant->proxy, applicant->exchange, 503, outage);
}

static void on_verdict(void *applicant, enum key_verdict verdict)
{
    decide(applicant, verdict);
    free(applicant);
}

static void withdraw(struct applicant *applicant)
{
    validation_cancel(applicant->validation);
    free(applicant);
}

static void on_closed(void *owner)
{
    struct applicant *applicant = owner;
    respond_to_nobody(applicant->proxy, applicant->exchange);
    withdraw(applicant);
}

static void on_expire(void *owner)
{
    struct applicant *applicant = owner;
    respond_error(applicant->proxy, applicant->exchange, 503, "the router is shutting down");
    withdraw(applicant);
}

static bool ask_validators(const struct applicant *plan, struct slice key)
{
    static const struct http_exchange_events events = {.closed = on_closed, .expire = on_expire};

    struct applicant *applicant = malloc(sizeof *applicant);
    if (!applicant)
        return false;
    *applicant = *plan;
    applicant->validation = validation_start(plan->proxy->router->validators, &plan->proxy->pool,
                                             key, on_verdict, applicant);
    if (!applicant->validation) {
        free(applicant);
        return false;
    }
    http_exchange_watch(plan->exchange, &events, applicant);
    return true;
}

void client_admit(struct proxy *proxy, struct http_exchange *exchange,
                  void (*serve)(struct proxy *proxy, struct http_exchange *exchange))
{
    const struct http_request *request = http_exchange_request(exchange);
    struct validators *validators = proxy->router->validators;
    if (!validators || request->credential_is_ours) {
        serve(proxy, exchange);
        return;
    }

    struct applicant applicant = {proxy, exchange, serve};
    struct slice key = key_shown_in(request->head.headers);
    enum key_verdict verdict = validators_recall(validators, key);
    if (verdict != KEY_UNKNOWN || !ask_validators(&applicant, key))
        decide(&applicant, verdict);
}
