/* Requests to the API server. Belongs to one loop. */
#pragma once

#include "config/options.h"
#include "discovery/kubernetes/credentials.h"
#include "http/fetch.h"

/* Starts as all zeros. */
struct kube_client {
    struct kube_credentials credentials;
    struct http_pool pool;
};

/* Sends nothing. Call kube_client_close whatever the result, once its calls have ended. */
bool kube_client_open(struct kube_client *client, struct loop *loop, const struct options *options,
                      struct problem *problem);
void kube_client_close(struct kube_client *client);

/* Appends the headers of a request, and takes up any token or certificate that has been renewed. */
bool kube_client_prepare(struct kube_client *client, struct buffer *headers,
                         struct problem *problem);

/* Puts the status of a refusal, and the server's own words for it, in `problem`. */
void kube_explain_refusal(int status, struct slice body, struct problem *problem);
