/*
 *     list, page by page  --->  watch  ---> it ended, or its connection broke: resume
 *              ^                  |
 *              '------------------'  it was refused, fell silent or made no sense, or a list is due
 *
 * Every failure is followed by a pause, which grows until a watch has shown that it works. No
 * failure removes an engine: only an event or a whole list does.
 */
#include "discovery/kubernetes/follower.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/random.h"
#include "discovery/kubernetes/reader.h"
#include "discovery/kubernetes/requests.h"
#include "monitor/monitor.h"

#include <stdlib.h>

enum {
    PAGES_MAX = 4096,
    REFUSAL_BYTES_MAX = 4096,
};

static const double usual_watch_s = 60;
static const double shortest_watch_s = 0.5;
static const double first_pause_s = 0.1;
static const double pause_max_s = 15;

struct kube_follower {
    struct kube_collection collection;
    struct kube_members *members;
    struct kube_reader reader;
    struct alarm *alarm;

    struct http_fetch *page;
    size_t page_count; /* How many pages of the current list have been read. */
    double list_due_s;

    struct http_call *watch;
    double watch_began_s;
    int watch_status;
    struct buffer refusal;

    struct random random;
    double pause_s;
    double retry_after_s; /* As the latest reply asked. */
    const char *trouble;  /* The cause last logged, until there is progress. */
    bool holds_opening;
};

static const char *resource(const struct kube_follower *follower)
{
    return discovered_word(follower->reader.kind);
}

static void release_opening(struct kube_follower *follower)
{
    if (follower->holds_opening)
        monitor_release(follower->members->control->monitor);
    follower->holds_opening = false;
}

static void fail(struct kube_follower *follower, const char *cause, const char *explanation)
{
    metrics_count(METRIC_DISCOVERY_ERRORS, LABELS(resource(follower), cause));

    /* Versions expire in the ordinary course of things. */
    bool is_news = !slice_is(slice_of(follower->trouble), cause) && strcmp(cause, "expired") != 0;
    LOG_AT(is_news ? LOG_WARNING : LOG_DEBUG, "Kubernetes: cannot follow %s at %s: %s",
           resource(follower), follower->collection.client->credentials.server.text, explanation);
    if (is_news)
        follower->trouble = cause;

    follower->page_count = 0;
    double jittered_s = follower->pause_s * (1 + random_fraction(&follower->random)) / 2;
    alarm_set(follower->alarm, follower->retry_after_s + jittered_s);
    follower->retry_after_s = 0;
    follower->pause_s = MIN(2 * follower->pause_s, pause_max_s);
    release_opening(follower);
}

static void fail_and_list(struct kube_follower *follower, const char *cause,
                          const char *explanation)
{
    follower->list_due_s = 0;
    fail(follower, cause, explanation);
}

static void take_refusal(struct kube_follower *follower, int status, const char *explanation)
{
    /* A server that is overloaded is not helped by being asked for a list. */
    if (status == 429)
        fail(follower, "throttled", explanation);
    else if (status == 401 || status == 403)
        fail_and_list(follower, status == 401 ? "unauthorized" : "forbidden", explanation);
    else
        fail_and_list(follower, status == 410 ? "expired" : "status", explanation);
}

static void note_working_watch(struct kube_follower *follower)
{
    if (follower->trouble)
        log_info("Kubernetes: following %s again", resource(follower));
    follower->trouble = NULL;
    follower->pause_s = first_pause_s;
    discovery_set_synced(follower->reader.kind, clock_now_s());
}

static void end_list(struct kube_follower *follower)
{
    kube_members_end_list(follower->members, follower->reader.kind);
    follower->page_count = 0;
    follower->list_due_s = clock_now_s() + follower->reader.options->kube_list_interval_s;
    discovery_set_synced(follower->reader.kind, clock_now_s());
    release_opening(follower);
}

static void on_page(void *owner, const struct http_fetched *result)
{
    struct kube_follower *follower = owner;
    struct problem problem;
    follower->page = NULL;
    follower->retry_after_s = result->retry_after_s;

    if (result->status == 0) {
        fail(follower, call_failure_name(result->failure), result->cause);
    } else if (result->status != 200) {
        kube_explain_refusal(result->status, result->body, &problem);
        take_refusal(follower, result->status, problem.message);
    } else if (kube_read_page(&follower->reader, result->body, &problem) != KUBE_READ_OK) {
        fail(follower, call_failure_name(CALL_FAILURE_MALFORMED), problem.message);
    } else if (++follower->page_count == PAGES_MAX) {
        fail(follower, call_failure_name(CALL_FAILURE_MALFORMED), "the list does not end");
    } else {
        if (follower->reader.continuation.length == 0)
            end_list(follower);
        alarm_set(follower->alarm, 0);
    }
}

static bool start_page(struct kube_follower *follower, struct problem *problem)
{
    struct buffer *continuation = &follower->reader.continuation;
    if (follower->page_count == 0) {
        buffer_clear(continuation);
        kube_members_begin_list(follower->members, follower->reader.kind);
    }
    follower->page = kube_request_page(follower->collection, buffer_slice(continuation), on_page,
                                       follower, problem);
    return follower->page != NULL;
}

static void end_watch(struct kube_follower *follower)
{
    http_call_cancel(follower->watch);
    follower->watch = NULL;
    buffer_free(&follower->reader.unfinished);
    buffer_free(&follower->refusal);
}

static bool has_watched_long(const struct kube_follower *follower)
{
    return clock_now_s() - follower->watch_began_s >= shortest_watch_s;
}

static void take_refusal_bytes(struct kube_follower *follower, struct slice body, bool last)
{
    struct buffer *refusal = &follower->refusal;
    buffer_append(refusal, slice_first(body, REFUSAL_BYTES_MAX));
    if (!last && refusal->length < REFUSAL_BYTES_MAX)
        return;

    struct problem problem;
    kube_explain_refusal(follower->watch_status, buffer_slice(refusal), &problem);
    end_watch(follower);
    take_refusal(follower, follower->watch_status, problem.message);
}

static void on_watch_received(void *owner, const struct http_head *head, struct slice body,
                              bool last)
{
    struct kube_follower *follower = owner;
    if (head) {
        follower->watch_status = head->status;
        follower->retry_after_s = http_retry_after_s(http_head_find(head, "retry-after"));
    }
    if (last)
        follower->watch = NULL;
    if (follower->watch_status != 200) {
        take_refusal_bytes(follower, body, last);
        return;
    }

    struct problem problem;
    uint64_t events_before = follower->reader.events;
    enum kube_read result = kube_read_events(&follower->reader, body, &problem);
    if (follower->reader.events > events_before)
        note_working_watch(follower);
    if (result == KUBE_READ_OK && !last)
        return;

    end_watch(follower);
    if (result == KUBE_READ_REFUSED) {
        take_refusal(follower, follower->reader.status, problem.message);
    } else if (result == KUBE_READ_MALFORMED) {
        fail_and_list(follower, call_failure_name(CALL_FAILURE_MALFORMED), problem.message);
    } else if (!has_watched_long(follower)) {
        fail(follower, call_failure_name(CALL_FAILURE_CLOSED), "the watch ended at once");
    } else {
        note_working_watch(follower);
        alarm_set(follower->alarm, 0);
    }
}

static void on_watch_failed(void *owner, enum call_failure failure, const char *cause)
{
    struct kube_follower *follower = owner;
    follower->watch = NULL;
    end_watch(follower);
    if (failure == CALL_FAILURE_TIMEOUT) {
        fail_and_list(follower, call_failure_name(failure),
                      "the server did not end the watch in time");
        return;
    }

    /* Balancers cut quiet connections, which is no reason to wait longer each time. */
    if (follower->watch_status == 200 && has_watched_long(follower))
        follower->pause_s = first_pause_s;
    fail(follower, call_failure_name(failure), cause);
}

static bool start_watch(struct kube_follower *follower, struct problem *problem)
{
    static const struct http_call_events events = {on_watch_received, on_watch_failed};

    follower->watch_began_s = clock_now_s();
    follower->watch_status = 0;

    /* Every watch has an end, so that one that goes on past it is known to be stuck. */
    double asked_s = follower->reader.options->k8s_watch_timeout_s;
    double left_s = follower->list_due_s - follower->watch_began_s;
    double life_s = MIN(asked_s > 0 ? asked_s : usual_watch_s, left_s);
    follower->watch =
        kube_request_watch(follower->collection, buffer_slice(&follower->reader.version), life_s,
                           &events, follower, problem);
    return follower->watch != NULL;
}

static void advance(void *owner)
{
    struct kube_follower *follower = owner;
    struct problem problem;
    bool lists = clock_now_s() >= follower->list_due_s;
    if (!(lists ? start_page : start_watch)(follower, &problem))
        fail(follower, "not_sent", problem.message);
}

static void on_seen(void *owner, const struct kube_object *object)
{
    struct kube_follower *follower = owner;
    kube_members_see(follower->members, follower->reader.kind, object);
}

struct kube_follower *kube_follow(struct kube_client *client, struct kube_members *members,
                                  enum discovered kind)
{
    const struct control *control = members->control;
    struct kube_follower *follower = malloc(sizeof *follower);
    if (!follower)
        return NULL;
    *follower = (struct kube_follower){
        .collection = {client, members->query, kind},
        .members = members,
        .reader = {.kind = kind, .options = control->options, .seen = on_seen, .owner = follower},
        .alarm = alarm_create(control->loop, advance, follower),
        .random = {random_seed()},
        .pause_s = first_pause_s,
        .holds_opening = true,
    };
    if (!follower->alarm) {
        free(follower);
        return NULL;
    }
    monitor_hold(control->monitor);
    discovery_begin(kind);
    alarm_set(follower->alarm, 0);
    return follower;
}

void kube_follower_stop(struct kube_follower *follower)
{
    if (!follower)
        return;
    release_opening(follower);
    discovery_end(follower->reader.kind);
    end_watch(follower);
    http_fetch_cancel(follower->page);
    alarm_destroy(follower->alarm);
    kube_reader_free(&follower->reader);
    free(follower);
}
