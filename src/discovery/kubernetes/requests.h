/* The three things that we ask of the API server. NULL means that `problem` is set. */
#pragma once

#include "discovery/kubernetes/client.h"
#include "discovery/kubernetes/object.h"

struct kube_collection {
    struct kube_client *client;
    const struct kube_query *query;
    enum discovered kind;
};

/* An empty `continuation` asks for the first page. */
struct http_fetch *kube_request_page(struct kube_collection collection, struct slice continuation,
                                     http_fetch_done *done, void *owner, struct problem *problem);

/* The server is asked to end it after `life_s`, and it times out if the server does not. */
struct http_call *kube_request_watch(struct kube_collection collection, struct slice version,
                                     double life_s, const struct http_call_events *events,
                                     void *owner, struct problem *problem);

struct http_fetch *kube_request_patch(struct kube_collection collection, const char *name,
                                      struct slice merge, http_fetch_done *done, void *owner,
                                      struct problem *problem);
