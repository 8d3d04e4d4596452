/*
 * The label is for people and for other replicas, to which its event says "look again"; routing
 * never reads it. It is changed at once when we see an engine fall asleep or wake. When it is
 * merely found to differ, whoever set it may know more than we do yet, so our own scrapes get time
 * first.
 */
#include "discovery/kubernetes/sleep_labels.h"

#include "base/clock.h"
#include "base/log.h"
#include "discovery/kubernetes/requests.h"

#include <stdlib.h>

static const double tick_s = 0.25;
static const double forbidden_pause_s = 600;

struct sleep_labels {
    struct kube_collection collection;
    struct kube_members *members;
    struct alarm *tick;
    struct http_fetch *patch;
    bool was_forbidden;
};

static void on_patched(void *owner, const struct http_fetched *result)
{
    struct sleep_labels *labels = owner;
    const char *resource = discovered_word(labels->collection.kind);
    labels->patch = NULL;

    if (result->status == 403) {
        if (!labels->was_forbidden)
            log_info("Kubernetes: we may not patch %s, so none is labelled as sleeping", resource);
        labels->was_forbidden = true;
        alarm_set(labels->tick, forbidden_pause_s);
        return;
    }
    if (result->status != 200 && result->status != 404)
        metrics_count(METRIC_DISCOVERY_ERRORS, LABELS(resource, "label"));
    alarm_set(labels->tick, result->status == 200 ? 0 : MAX(tick_s, result->retry_after_s));
}

/* If it cannot be sent, the label still differs, and so it is tried again. */
static void start_patch(struct sleep_labels *labels, const struct kube_member *member)
{
    struct slice merge = member->was_asleep
                             ? SLICE("{\"metadata\":{\"labels\":{\"sleeping\":\"true\"}}}")
                             : SLICE("{\"metadata\":{\"labels\":{\"sleeping\":null}}}");
    struct problem unused;
    labels->patch = kube_request_patch(labels->collection, member->own.object.name, merge,
                                       on_patched, labels, &unused);
}

static void review(struct sleep_labels *labels, struct kube_member *member, double now_s)
{
    double patience_s = 1 + 2 * labels->members->control->options->scrape_interval_s;
    bool asleep = member->engine->asleep;
    bool agrees = asleep == member->own.object.labelled_asleep;

    if (agrees || !member->engine->healthy)
        member->label_due_s = 0;
    else if (asleep != member->was_asleep)
        member->label_due_s = now_s;
    else if (member->label_due_s == 0)
        member->label_due_s = now_s + patience_s;
    member->was_asleep = asleep;

    if (!labels->patch && member->label_due_s > 0 && member->label_due_s <= now_s) {
        member->label_due_s = now_s + patience_s;
        start_patch(labels, member);
    }
}

static void on_tick(void *owner)
{
    struct sleep_labels *labels = owner;
    double now_s = clock_now_s();
    for (size_t i = 0; i < KUBE_MEMBER_BUCKETS; i++) {
        LIST_EACH (link, &labels->members->buckets[i]) {
            struct kube_member *member = CONTAINER_OF(link, struct kube_member, link);
            if (member->engine)
                review(labels, member, now_s);
        }
    }
    if (!labels->patch)
        alarm_set(labels->tick, tick_s);
}

struct sleep_labels *sleep_labels_start(struct kube_client *client, struct kube_members *members)
{
    struct sleep_labels *labels = malloc(sizeof *labels);
    if (!labels)
        return NULL;
    *labels = (struct sleep_labels){
        .collection = {client, members->query, members->query->kind},
        .members = members,
        .tick = alarm_create(members->control->loop, on_tick, labels),
    };
    if (!labels->tick) {
        free(labels);
        return NULL;
    }
    alarm_set(labels->tick, tick_s);
    return labels;
}

void sleep_labels_stop(struct sleep_labels *labels)
{
    if (!labels)
        return;
    http_fetch_cancel(labels->patch);
    alarm_destroy(labels->tick);
    free(labels);
}
