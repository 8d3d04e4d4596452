#include "discovery/kubernetes/kubernetes.h"

#include "base/log.h"
#include "discovery/kubernetes/follower.h"
#include "discovery/kubernetes/sleep_labels.h"
#include "discovery/roster.h"

#include <stdlib.h>

struct kubernetes {
    struct kube_query query;
    struct kube_client client;
    struct kube_members members;
    struct kube_follower *own; /* Follows the pods or the Services. */
    struct kube_follower *endpoints;
    struct sleep_labels *sleep_labels;
};

static void announce(const struct kubernetes *kubernetes)
{
    const struct kube_query *query = &kubernetes->query;
    struct slice selector = buffer_slice(&query->selector);
    log_info("Kubernetes: following %s in %s%s at %s, with the selector '%.*s'",
             discovered_word(query->kind),
             query->namespace[0] ? "the namespace " : "all namespaces", query->namespace,
             kubernetes->client.credentials.server.text, SLICE_PRINT(selector));
}

static bool follow(struct kubernetes *kubernetes, const struct control *control)
{
    struct kube_client *client = &kubernetes->client;
    struct kube_members *members = &kubernetes->members;
    bool by_service = kubernetes->query.kind == DISCOVERED_SERVICES;
    bool labels_sleep = control->options->labels_sleeping_pods && !control->only_looks;

    announce(kubernetes);
    kube_query_warn(control->options);
    kube_members_init(members, control, &kubernetes->query, client->credentials.own_namespace);
    kubernetes->own = kube_follow(client, members, kubernetes->query.kind);
    if (by_service)
        kubernetes->endpoints = kube_follow(client, members, DISCOVERED_ENDPOINTS);
    if (labels_sleep)
        kubernetes->sleep_labels = sleep_labels_start(client, members);
    return kubernetes->own && (!by_service || kubernetes->endpoints) &&
           (!labels_sleep || kubernetes->sleep_labels);
}

static bool start(const struct control *control, void **state, struct problem *problem)
{
    const struct options *options = control->options;
    if (!kube_is_wanted(options)) {
        roster_keep_only(control, SOURCE_KUBERNETES, NULL, NULL);
        return true;
    }

    struct kubernetes *kubernetes = *state = calloc(1, sizeof *kubernetes);
    if (!kubernetes)
        return problem_set(problem, "out of memory");
    if (!kube_query_read(&kubernetes->query, options, problem))
        return false;
    if (!kube_client_open(&kubernetes->client, control->loop, options, problem))
        return problem_set(problem, "Kubernetes: %s", problem->message);
    return follow(kubernetes, control) || problem_set(problem, "out of memory");
}

static void stop(void *state)
{
    struct kubernetes *kubernetes = state;
    sleep_labels_stop(kubernetes->sleep_labels);
    kube_follower_stop(kubernetes->endpoints);
    kube_follower_stop(kubernetes->own);
    kube_members_free(&kubernetes->members);
    kube_client_close(&kubernetes->client);
    buffer_free(&kubernetes->query.selector);
    free(kubernetes);
}

static bool check(const struct options *options, struct problem *problem)
{
    struct kube_query query = {0};
    bool valid = !kube_is_wanted(options) || kube_query_read(&query, options, problem);
    buffer_free(&query.selector);
    return valid;
}

static const enum option restarts_on[] = {
    OPTION_service_discovery,
    OPTION_watches_pods,
    OPTION_selector,
    OPTION_prefill_selector,
    OPTION_decode_selector,
    OPTION_pod_port,
    OPTION_pod_namespace,
    OPTION_k8s_kind,
    OPTION_k8s_selector,
    OPTION_k8s_port,
    OPTION_k8s_namespace,
    OPTION_kubeconfig,
    OPTION_kube_context,
    OPTION_kube_account_folder,
    OPTION_prefill_labels,
    OPTION_decode_labels,
    OPTION_policy,
    OPTION_split_vllm,
    OPTION_split_sglang,
    OPTION_COUNT,
};

const struct control_part kubernetes_part = {start, stop, check, restarts_on,
                                             .finds_engines = true};
