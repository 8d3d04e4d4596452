#include "discovery/kubernetes/requests.h"

#include <math.h>

enum {
    PAGE_OBJECTS = 250
};

#define REPLY_BYTES_MAX (64 * MIB)
static const double timeout_s = 30;
static const double lateness_max_s = 5; /* Allowed to a server in ending a watch. */

static struct buffer write_path(struct kube_collection collection)
{
    const char *namespace = collection.query->namespace;
    struct buffer path = {0};
    buffer_append_text(&path, "/api/v1/");
    if (namespace[0])
        buffer_printf(&path, "namespaces/%s/", namespace);
    buffer_append_text(&path, discovered_word(collection.kind));
    return path;
}

/* The target of a list or a watch, up to where its own parameters go. */
static struct buffer write_selection(struct kube_collection collection)
{
    struct slice selector = buffer_slice(&collection.query->selector);
    struct buffer target = write_path(collection);
    buffer_append_byte(&target, '?');

    /* Endpoints that were made by hand need not have their Service's labels. */
    if (selector.length > 0 && collection.kind != DISCOVERED_ENDPOINTS) {
        buffer_append_text(&target, "labelSelector=");
        url_escape(&target, selector);
        buffer_append_byte(&target, '&');
    }
    return target;
}

/* Completes the plan, and frees `target`. */
static struct http_fetch *start_fetch(struct kube_client *client, struct http_fetch_plan plan,
                                      struct buffer target, http_fetch_done *done, void *owner,
                                      struct problem *problem)
{
    struct buffer headers = {0};
    struct http_fetch *fetch = NULL;
    buffer_append_byte(&target, '\0');

    if (kube_client_prepare(client, &headers, problem)) {
        plan.url = &client->credentials.server;
        plan.path = target.data;
        plan.headers = buffer_slice(&headers);
        plan.reply_bytes_max = REPLY_BYTES_MAX;
        plan.timeout_s = timeout_s;
        fetch = target.failed ? NULL : http_fetch_start(&client->pool, &plan, done, owner);
        if (!fetch)
            problem_set(problem, "out of memory");
    }
    buffer_free(&headers);
    buffer_free(&target);
    return fetch;
}

struct http_fetch *kube_request_page(struct kube_collection collection, struct slice continuation,
                                     http_fetch_done *done, void *owner, struct problem *problem)
{
    struct buffer target = write_selection(collection);
    buffer_printf(&target, "limit=%d%s", PAGE_OBJECTS, continuation.length > 0 ? "&continue=" : "");
    url_escape(&target, continuation);
    return start_fetch(collection.client, (struct http_fetch_plan){0}, target, done, owner,
                       problem);
}

struct http_fetch *kube_request_patch(struct kube_collection collection, const char *name,
                                      struct slice merge, http_fetch_done *done, void *owner,
                                      struct problem *problem)
{
    struct buffer target = write_path(collection);
    buffer_printf(&target, "/%s", name);
    struct http_fetch_plan plan = {
        .method = "PATCH",
        .content_type = "application/merge-patch+json",
        .body = merge,
    };
    return start_fetch(collection.client, plan, target, done, owner, problem);
}

struct http_call *kube_request_watch(struct kube_collection collection, struct slice version,
                                     double life_s, const struct http_call_events *events,
                                     void *owner, struct problem *problem)
{
    double whole_s = MAX(ceil(life_s), 1);
    struct buffer target = write_selection(collection);
    buffer_printf(&target, "watch=true&allowWatchBookmarks=true&timeoutSeconds=%.0f", whole_s);
    buffer_append_text(&target, "&resourceVersion=");
    url_escape(&target, version);

    struct http_call_plan plan = {
        .url = &collection.client->credentials.server,
        .timeouts = {.connect_s = timeout_s, .total_s = whole_s + MIN(whole_s, lateness_max_s)},
    };
    http_begin_request(&plan.head, SLICE("GET"), plan.url, buffer_slice(&target));
    plan.head.failed |= target.failed;
    buffer_free(&target);
    if (!kube_client_prepare(collection.client, &plan.head, problem)) {
        buffer_free(&plan.head);
        return NULL;
    }
    buffer_append_text(&plan.head, "user-agent: kvroute\r\n\r\n");

    struct http_call *call = http_call_start(&collection.client->pool, &plan, events, owner);
    if (!call)
        problem_set(problem, "out of memory");
    return call;
}
