#include "discovery/kubernetes/account.h"

#include "config/document.h"
#include "discovery/kubernetes/kubeconfig.h"

#include <stdlib.h>
#include <unistd.h>

static const char *variable(const char *name, const char *otherwise)
{
    const char *value = getenv(name);
    return value && value[0] ? value : otherwise;
}

static const char *read_own_namespace(struct kube_credentials *credentials, const char *folder)
{
    const char *path = kube_credentials_keep(credentials, "%s/namespace", folder);
    const char *name = NULL;
    struct buffer text = {0};
    struct problem unused;
    if (path && document_read_file(path, &text, &unused)) {
        struct slice trimmed = slice_trim(buffer_slice(&text));
        name = kube_credentials_keep(credentials, "%.*s", SLICE_PRINT(trimmed));
    }
    buffer_free(&text);
    return name;
}

static bool use_service_account(struct kube_credentials *credentials, const char *host,
                                const char *folder, struct problem *problem)
{
    const char *server = kube_credentials_keep(credentials, "https://%s:%s", url_bracket(host).text,
                                               variable("KUBERNETES_SERVICE_PORT", "443"));
    credentials->token_path = kube_credentials_keep(credentials, "%s/token", folder);
    credentials->tls.authority = (struct tls_file){
        .flag = "the service account's ca.crt",
        .path = kube_credentials_keep(credentials, "%s/ca.crt", folder),
    };
    credentials->own_namespace = read_own_namespace(credentials, folder);

    if (credentials->strings.failed)
        return false;
    if (access(credentials->token_path, F_OK) != 0)
        return problem_set(problem,
                           "%s is missing: set automountServiceAccountToken to true on this pod",
                           credentials->token_path);
    return url_parse(slice_of(server), &credentials->server, problem) ||
           problem_set(problem, "KUBERNETES_SERVICE_HOST: %s", problem->message);
}

static bool find(struct kube_credentials *credentials, const struct options *options,
                 struct problem *problem)
{
    if (options->kubeconfig && options->kubeconfig[0])
        return kubeconfig_read(credentials, options->kubeconfig, options->kube_context, problem);

    const char *host = variable("KUBERNETES_SERVICE_HOST", NULL);
    if (host && !options->kube_context)
        return use_service_account(credentials, host, options->kube_account_folder, problem);

    const char *home = variable("HOME", NULL);
    const char *path = home ? kube_credentials_keep(credentials, "%s/.kube/config", home) : NULL;
    if (path && access(path, F_OK) == 0)
        return kubeconfig_read(credentials, path, options->kube_context, problem);
    if (options->kube_context)
        return problem_set(problem, "--kube-context needs --kubeconfig or ~/.kube/config");
    return problem_set(problem, "no credentials: this is not a pod (KUBERNETES_SERVICE_HOST is "
                                "unset), and there is no --kubeconfig or ~/.kube/config");
}

bool kube_account_find(struct kube_credentials *credentials, const struct options *options,
                       struct problem *problem)
{
    bool found = find(credentials, options, problem);
    return credentials->strings.failed ? problem_set(problem, "out of memory") : found;
}
