#include "discovery/kubernetes/object.h"

#include <arpa/inet.h>
#include <stdio.h>

static bool read_name(struct json value, char *name, size_t size)
{
    struct slice text = json_raw_string(value);
    if (!kube_is_name(text, size - 1))
        return false;
    memcpy(name, text.data, text.length);
    return true;
}

static uint64_t hash_string(struct json value)
{
    return hash_bytes(json_raw_string(value), 0);
}

static bool read_address(struct json value, struct kube_object *object)
{
    char text[INET6_ADDRSTRLEN];
    struct slice raw = json_raw_string(value);
    if (raw.length >= sizeof text)
        return false;
    snprintf(text, sizeof text, "%.*s", SLICE_PRINT(raw));

    struct in6_addr unused;
    bool is_six = strchr(text, ':') != NULL;
    snprintf(object->address, sizeof object->address, is_six ? "[%s]" : "%s", text);
    return inet_pton(is_six ? AF_INET6 : AF_INET, text, &unused) == 1;
}

static uint16_t read_bootstrap_port(struct json annotations, const struct options *options)
{
    const char *names[] = {"vllm.ai/bootstrap-port", "sglang.ai/bootstrap-port"};
    struct json value = json_get(annotations, names[options->split_sglang]);
    if (!json_is_set(value))
        value = json_get(annotations, names[!options->split_sglang]);

    uint64_t port;
    bool valid = slice_to_unsigned(slice_trim(json_raw_string(value)), &port) && port <= UINT16_MAX;
    return valid ? (uint16_t)port : 0;
}

/*
 * One upstream goes by the containers and the other by the Ready condition, and either can be the
 * only one to know: a lost node's containers stay ready. So all that speak must agree.
 */
static bool read_pod_status(struct json status, struct kube_object *object)
{
    bool has_verdict = false;
    bool is_ready = true;
    uint64_t restarts = 0;
    struct json item;

    struct json_cursor at = json_items(json_get(status, "containerStatuses"));
    while (json_next_item(&at, &item)) {
        uint64_t count;
        restarts += json_to_unsigned(json_get(item, "restartCount"), &count) ? count : 0;
        has_verdict = true;
        is_ready &= json_is_true(json_get(item, "ready"));
    }
    for (at = json_items(json_get(status, "conditions")); json_next_item(&at, &item);) {
        if (!json_string_is(json_get(item, "type"), "Ready"))
            continue;
        has_verdict = true;
        is_ready &= json_string_is(json_get(item, "status"), "True");
    }
    object->process = hash_chain(object->process, restarts);

    struct json phase = json_get(status, "phase");
    bool has_ended = json_string_is(phase, "Succeeded") || json_string_is(phase, "Failed");
    return has_verdict && is_ready && !has_ended && read_address(json_get(status, "podIP"), object);
}

/* `addresses` holds only the ready ones. */
static bool read_subsets(struct json subsets, struct kube_object *object)
{
    size_t count = 0;
    struct json subset;
    struct json address;
    for (struct json_cursor at = json_items(subsets); json_next_item(&at, &subset);) {
        struct json_cursor addresses = json_items(json_get(subset, "addresses"));
        for (; json_next_item(&addresses, &address); count++)
            object->process +=
                hash_chain(hash_string(json_get(address, "ip")),
                           hash_string(json_get(json_get(address, "targetRef"), "uid")));
    }
    return count > 0;
}

enum {
    GRACE_DEFAULT_S = 30 /* As in Kubernetes. */
};

bool kube_object_read(struct json json, enum discovered kind, const struct options *options,
                      struct kube_object *object)
{
    *object = (struct kube_object){0};
    struct json metadata = json_get(json, "metadata");
    struct json labels = json_get(metadata, "labels");
    if (!read_name(json_get(metadata, "name"), object->name, sizeof object->name) ||
        !read_name(json_get(metadata, "namespace"), object->namespace, sizeof object->namespace))
        return false;

    object->version = hash_string(json_get(metadata, "resourceVersion"));
    object->process = hash_string(json_get(metadata, "uid"));
    object->labelled_asleep = json_string_is(json_get(labels, "sleeping"), "true");
    if (json_is_set(json_get(metadata, "deletionTimestamp"))) {
        uint64_t grace_s;
        bool has_grace =
            json_to_unsigned(json_get(metadata, "deletionGracePeriodSeconds"), &grace_s);
        object->is_terminating = kind == DISCOVERED_PODS;
        object->grace_s = has_grace ? (double)grace_s : GRACE_DEFAULT_S;
        return true;
    }

    if (kind == DISCOVERED_PODS) {
        object->bootstrap_port = read_bootstrap_port(json_get(metadata, "annotations"), options);
        object->serves = kube_read_roles(options, labels, &object->roles) &&
                         read_pod_status(json_get(json, "status"), object);
    } else if (kind == DISCOVERED_SERVICES) {
        struct json selector = json_get(json_get(json, "spec"), "selector");
        object->serves = kube_read_roles(options, selector, &object->roles);
    } else {
        object->serves = read_subsets(json_get(json, "subsets"), object);
    }
    return true;
}
