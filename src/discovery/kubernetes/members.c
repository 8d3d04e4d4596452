/*
 * A member is kept for each name under which something serves. After every change to one, the fleet
 * is made to agree with it, so that an event, a list and a repeat of either are handled alike.
 */
#include "discovery/kubernetes/members.h"

#include "base/clock.h"
#include "base/log.h"
#include "discovery/roster.h"
#include "monitor/monitor.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define MEMBER_OF(link) CONTAINER_OF(link, struct kube_member, link)

void kube_members_init(struct kube_members *members, const struct control *control,
                       const struct kube_query *query, const char *own_namespace)
{
    *members = (struct kube_members){
        .control = control,
        .query = query,
        .is_abroad = own_namespace && strcmp(own_namespace, query->namespace) != 0,
    };
    if (own_namespace && !members->is_abroad && query->kind == DISCOVERED_PODS)
        gethostname(members->own_pod, sizeof members->own_pod - 1);
    for (size_t i = 0; i < KUBE_MEMBER_BUCKETS; i++)
        list_init(&members->buckets[i]);
}

static void free_member(struct kube_members *members, struct kube_member *member)
{
    if (member->engine)
        engine_release(member->engine);
    members->count--;
    list_remove(&member->link);
    free(member);
}

void kube_members_free(struct kube_members *members)
{
    for (size_t i = 0; members->count > 0; i++) {
        LIST_EACH (link, &members->buckets[i])
            free_member(members, MEMBER_OF(link));
    }
}

static struct kube_member *find_holder(const struct kube_members *members,
                                       const struct engine *engine)
{
    for (size_t i = 0; i < KUBE_MEMBER_BUCKETS; i++) {
        LIST_EACH (link, &members->buckets[i]) {
            if (MEMBER_OF(link)->engine == engine)
                return MEMBER_OF(link);
        }
    }
    return NULL;
}

static void note_no_room(struct kube_members *members, const char *name, const char *cause)
{
    metrics_count(METRIC_DISCOVERY_ERRORS, LABELS(discovered_word(members->query->kind), "full"));
    if (!members->has_warned)
        log_warning("Kubernetes: %s is left out until the next list: %s", name, cause);
    members->has_warned = true;
}

static void describe(const struct kube_member *member)
{
    const struct kube_object *object = &member->own.object;
    struct engine *engine = member->engine;

    uint64_t process = hash_chain(object->process, member->endpoints.object.process) | 1;
    if (engine->process_fingerprint != process)
        fleet_name_engine(engine, object->name);
    if (engine->process_fingerprint != process && engine->process_fingerprint != 0) {
        log_info("engine %s is a new process of %s/%s; its cache is taken to be empty",
                 engine->url.text, object->namespace, object->name);
        engine_restarted(engine);
    }
    engine->process_fingerprint = process;

    /* What the operator has said of an engine outweighs its labels. */
    if (engine->sources == 1U << SOURCE_KUBERNETES) {
        engine_set_roles(engine, object->roles);
        engine->bootstrap_port = object->bootstrap_port;
    }
}

/* A stream that ends in time is spared a second prefill, and the others need time for theirs. */
static void set_deadline(struct engine *engine, const struct kube_object *object)
{
    const double margin_s = 10;
    if (object->is_terminating && engine->sources == 1U << SOURCE_KUBERNETES)
        engine->vacate_s = clock_now_s() + MAX(object->grace_s - margin_s, object->grace_s / 2);
}

/* A new pod can be seen with an address before the old one is seen to have lost it. */
static void leave(struct kube_members *members, struct kube_member *member)
{
    struct engine *engine = member->engine;
    if (!engine)
        return;
    member->engine = NULL;

    const struct kube_member *heir = find_holder(members, engine);
    if (heir) {
        describe(heir);
    } else {
        log_info("engine %s leaves the fleet: %s/%s is gone, terminating or not ready",
                 engine->url.text, member->own.object.namespace, member->own.object.name);
        set_deadline(engine, &member->own.object);
        roster_leave(members->control, engine, SOURCE_KUBERNETES);
    }
    engine_release(engine);
}

static bool make_url(const struct kube_members *members, const struct kube_object *object,
                     struct url *url, struct problem *problem)
{
    const struct kube_query *query = members->query;
    bool by_service = query->kind == DISCOVERED_SERVICES;
    bool is_qualified = by_service && members->is_abroad;
    char text[sizeof url->text];
    snprintf(text, sizeof text, "http://%s%s%s:%u", by_service ? object->name : object->address,
             is_qualified ? "." : "", is_qualified ? object->namespace : "", query->port);
    return url_parse(slice_of(text), url, problem);
}

static bool join(struct kube_members *members, struct kube_member *member, struct problem *problem)
{
    const struct kube_object *object = &member->own.object;
    struct url url;
    if (!make_url(members, object, &url, problem))
        return false;

    const struct engine *held = member->engine;
    if (held && held->sources >> SOURCE_KUBERNETES & 1 && strcmp(held->url.text, url.text) == 0)
        return true;
    leave(members, member);

    struct engine *engine = roster_join(members->control, &url, SOURCE_KUBERNETES, problem);
    if (!engine)
        return false;
    if (engine->process_fingerprint == 0)
        log_info("engine %s joins the fleet as %s/%s", url.text, object->namespace, object->name);
    member->engine = engine_retain(engine);
    member->was_asleep = engine->asleep;
    member->label_due_s = 0;
    return true;
}

/* May free the member. */
static void agree(struct kube_members *members, struct kube_member *member)
{
    const struct kube_object *object = &member->own.object;
    bool has_endpoints = member->endpoints.object.serves;
    struct problem problem;

    if (!object->serves || (members->query->kind == DISCOVERED_SERVICES && !has_endpoints))
        leave(members, member);
    else if (join(members, member, &problem))
        describe(member);
    else
        note_no_room(members, object->name, problem.message);

    if (!object->serves && !has_endpoints)
        free_member(members, member);
}

static struct kube_member *find_or_add(struct kube_members *members,
                                       const struct kube_object *object)
{
    /* Two names among KUBE_MEMBERS_MAX are as good as sure not to share 64 bits. */
    uint64_t key = hash_bytes(slice_of(object->name), hash_bytes(slice_of(object->namespace), 0));
    struct list *bucket = &members->buckets[key % KUBE_MEMBER_BUCKETS];
    LIST_EACH (link, bucket) {
        if (MEMBER_OF(link)->key == key)
            return MEMBER_OF(link);
    }
    if (!object->serves)
        return NULL;

    bool has_room = members->count < KUBE_MEMBERS_MAX;
    struct kube_member *member = has_room ? calloc(1, sizeof *member) : NULL;
    if (!member) {
        note_no_room(members, object->name,
                     has_room ? "out of memory" : "there are too many objects");
        return NULL;
    }
    member->key = key;
    list_append(bucket, &member->link);
    members->count++;
    return member;
}

static struct kube_sighting *sighting_of(struct kube_member *member, enum discovered kind)
{
    return kind == DISCOVERED_ENDPOINTS ? &member->endpoints : &member->own;
}

void kube_members_see(struct kube_members *members, enum discovered kind,
                      const struct kube_object *object)
{
    /* An empty selector matches our own pod, whose port is often that of the engines. */
    bool is_us = strcmp(object->name, members->own_pod) == 0;
    struct kube_member *member = is_us ? NULL : find_or_add(members, object);
    if (!member)
        return;

    /* Whoever loads an adapter or puts an engine to sleep touches its pod to tell us. */
    struct kube_sighting *sighting = sighting_of(member, kind);
    if (member->engine && object->serves && object->version != sighting->object.version)
        monitor_refresh(members->control->monitor, member->engine);

    *sighting = (struct kube_sighting){*object, members->rounds[kind]};
    agree(members, member);
}

void kube_members_begin_list(struct kube_members *members, enum discovered kind)
{
    members->rounds[kind]++;
    members->has_warned = false;
}

static bool is_held(const void *members, const struct engine *engine)
{
    return find_holder(members, engine) != NULL;
}

static bool has_listed_all(const struct kube_members *members)
{
    const bool *is_listed = members->is_listed;
    return is_listed[DISCOVERED_PODS] ||
           (is_listed[DISCOVERED_SERVICES] && is_listed[DISCOVERED_ENDPOINTS]);
}

void kube_members_end_list(struct kube_members *members, enum discovered kind)
{
    for (size_t i = 0; i < KUBE_MEMBER_BUCKETS; i++) {
        LIST_EACH (link, &members->buckets[i]) {
            struct kube_sighting *sighting = sighting_of(MEMBER_OF(link), kind);
            if (sighting->object.serves && sighting->round != members->rounds[kind]) {
                sighting->object.serves = false;
                agree(members, MEMBER_OF(link));
            }
        }
    }

    /* Only now is it known which of the engines from before a reload have gone. */
    bool had_listed_all = has_listed_all(members);
    members->is_listed[kind] = true;
    if (!had_listed_all && has_listed_all(members))
        roster_keep_only(members->control, SOURCE_KUBERNETES, is_held, members);
}
