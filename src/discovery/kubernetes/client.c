#include "discovery/kubernetes/client.h"

#include "base/json.h"
#include "base/log.h"
#include "discovery/kubernetes/account.h"

bool kube_client_open(struct kube_client *client, struct loop *loop, const struct options *options,
                      struct problem *problem)
{
    /* Calls are few, and a new connection always has the newest certificate. */
    http_pool_init(&client->pool, loop, 0);

    struct kube_credentials *credentials = &client->credentials;
    if (!kube_account_find(credentials, options, problem))
        return false;
    if (credentials->server.tls) {
        if (!credentials->tls.certificate.flag)
            credentials->tls.certificate.flag = "client-certificate";
        credentials->server.tls_context =
            tls_context_create(TLS_CLIENT, &credentials->tls, problem);
        if (!credentials->server.tls_context)
            return false;
    }

    struct buffer headers = {0};
    bool usable = kube_client_prepare(client, &headers, problem);
    buffer_free(&headers);
    return usable;
}

void kube_client_close(struct kube_client *client)
{
    tls_context_destroy(client->credentials.server.tls_context);
    kube_credentials_free(&client->credentials);
}

bool kube_client_prepare(struct kube_client *client, struct buffer *headers,
                         struct problem *problem)
{
    struct tls_context *tls = client->credentials.server.tls_context;
    if (tls && tls_context_files_changed(tls) && !tls_context_reload(tls, problem))
        log_warning("keeping the old TLS files for Kubernetes: %s", problem->message);

    buffer_append_text(headers, "accept: application/json\r\n");
    return kube_credentials_write(&client->credentials, headers, problem) &&
           (!headers->failed || problem_set(problem, "out of memory"));
}

void kube_explain_refusal(int status, struct slice body, struct problem *problem)
{
    struct json root;
    struct buffer storage = {0};
    json_parse(body, &root, NULL);
    struct slice words = slice_first(json_string(json_get(root, "message"), &storage), 400);
    problem_set(problem, "status %d%s%.*s", status, words.length ? ": " : "", SLICE_PRINT(words));
    buffer_free(&storage);
    json_done();
}
