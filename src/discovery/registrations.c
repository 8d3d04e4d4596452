/*
 * An engine repeats one message every few seconds, and is never answered. Each message says all
 * there is to know, so the first and the thousandth are handled alike: the fleet is made to agree.
 */
#include "discovery/registrations.h"

#include "base/clock.h"
#include "base/log.h"
#include "discovery/registration_message.h"
#include "discovery/roster.h"
#include "metrics/metrics.h"
#include "wire/socket.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    LISTEN_BYTES_MAX = 249,
    MEMBERS_MAX = 1024,
    QUEUED_MESSAGES_MAX = 64,
};

#define MESSAGE_BYTES_MAX (16 * KIB)
static const double silence_max_s = 5;
static const char feed[] = "registration";

/* An engine that is in the fleet only because it registers. */
struct member {
    struct list link;
    struct registry *registry;
    struct engine *engine;
    struct alarm *expiry;
    double heard_s[RANKS_MAX + 1]; /* For each of the engine's targets. */
};

struct registry {
    const struct control *control;
    struct wire_socket *socket;
    struct list members;
    size_t member_count;

    /* MoRI-IO's two modes cannot work together, so the first engine decides for good. */
    bool needs_mode;
    bool knows_mode;
    bool writes;

    double next_warning_s;
};

/* Always false. An engine repeats its mistake for as long as it runs, so few are logged. */
static bool drop(struct registry *registry, const char *cause, const char *explanation)
{
    metrics_count(METRIC_FEED_DROPPED, LABELS(feed, cause));
    double now_s = clock_now_s();
    if (now_s >= registry->next_warning_s) {
        registry->next_warning_s = now_s + silence_max_s;
        log_warning("dropped a registration: %s", explanation);
    }
    return false;
}

static void free_member(struct member *member)
{
    member->registry->member_count--;
    list_remove(&member->link);
    alarm_destroy(member->expiry);
    engine_release(member->engine);
    free(member);
}

static void remove_member(struct member *member)
{
    roster_leave(member->registry->control, member->engine, SOURCE_REGISTRATION);
    free_member(member);
}

static void expire(void *owner)
{
    struct member *member = owner;
    struct engine *engine = member->engine;
    double now_s = clock_now_s();
    double next_s = silence_max_s;

    for (size_t i = 0; i < engine->target_count; i++) {
        struct target *target = engine->targets[i];
        double left_s = member->heard_s[i] + silence_max_s - now_s;
        if (target->retired)
            continue;
        if (left_s > 0) {
            next_s = MIN(next_s, left_s);
            continue;
        }
        log_warning("engine %s has stopped registering, and leaves the fleet", target->name);
        fleet_retire_rank(target);
    }

    if (engine_rank_count(engine) == 0)
        remove_member(member);
    else
        alarm_set(member->expiry, next_s);
}

static struct member *find_member(struct registry *registry, const struct url *url)
{
    LIST_EACH (link, &registry->members) {
        struct member *member = CONTAINER_OF(link, struct member, link);
        if (strcmp(member->engine->url.text, url->text) == 0)
            return member;
    }
    return NULL;
}

/* Takes an engine that has just been added, and removes it again on failure. */
static struct member *add_member(struct registry *registry, struct engine *engine, enum role role)
{
    struct member *member = registry->member_count < MEMBERS_MAX ? malloc(sizeof *member) : NULL;
    if (!member) {
        fleet_remove(engine);
        return NULL;
    }
    *member = (struct member){
        .registry = registry,
        .engine = engine_retain(engine),
        .expiry = alarm_create(registry->control->loop, expire, member),
    };
    list_append(&registry->members, &member->link);
    registry->member_count++;

    /* Ranks that its metrics brought would have no address to be reached at. */
    engine->ranks_registered = true;
    engine_set_roles(engine, 1U << role);
    struct problem unused;
    if (!member->expiry ||
        !roster_join(registry->control, &engine->url, SOURCE_REGISTRATION, &unused)) {
        remove_member(member);
        return NULL;
    }
    alarm_set(member->expiry, silence_max_s);
    log_info("engine %s has registered for %s", engine->url.text, role_name(role));
    return member;
}

static bool speaks_for(const struct registration *registration, const struct target *target)
{
    return !target->retired &&
           (registration->rank == NO_RANK || registration->rank == target->rank);
}

/* Says whether any target was known by another address. */
static bool write_peers(struct engine *engine, const struct registration *registration)
{
    const struct kv_peer *said = &registration->peer;
    bool moved = false;

    for (size_t i = 0; i < engine->target_count; i++) {
        if (!speaks_for(registration, engine->targets[i]))
            continue;
        struct kv_peer peer = fleet_read_peer(engine->targets[i]);
        bool differs = strcmp(peer.address, said->address) != 0;
        if (!differs && peer.tensor_ranks == said->tensor_ranks)
            continue;

        moved |= differs && peer.address[0] != '\0';
        memcpy(peer.address, said->address, sizeof peer.address);
        peer.tensor_ranks = said->tensor_ranks;
        peer.writes = said->writes;
        fleet_write_peer(engine->targets[i], &peer);
    }
    return moved;
}

static void note_restart(struct engine *engine)
{
    log_info("engine %s registers differently now; its cache is taken to be empty",
             engine->url.text);
    engine_restarted(engine);
}

static bool set_ranks(struct engine *engine, const struct registration *registration,
                      const struct options *options)
{
    if (registration->rank != NO_RANK)
        return fleet_add_rank(engine, registration->rank) != NULL;

    int ranks[RANKS_MAX];
    size_t count =
        registration->rank_count ? registration->rank_count : (size_t)options->rank_count;
    for (size_t i = 0; i < count; i++)
        ranks[i] = (int)i;
    fleet_set_ranks(engine, ranks, count > 1 ? count : 0);
    return true;
}

static bool renew_member(struct member *member, const struct registration *registration)
{
    const struct control *control = member->registry->control;
    struct engine *engine = member->engine;
    unsigned roles = 1U << registration->role;

    /* No choice may fall on a new rank that has no address yet. */
    placement_pause(control->placement);
    bool fits = set_ranks(engine, registration, control->options);
    bool moved = write_peers(engine, registration);
    placement_resume(control->placement);
    if (!fits)
        return drop(member->registry, "full", "there is no room for another rank");

    if (engine->roles != roles || moved)
        note_restart(engine);
    engine_set_roles(engine, roles);
    for (size_t i = 0; i < engine->target_count; i++) {
        if (speaks_for(registration, engine->targets[i]))
            member->heard_s[i] = clock_now_s();
    }
    return true;
}

/* An engine that the options name keeps its role and its ranks, and never expires. */
static bool describe_given(struct registry *registry, struct engine *engine,
                           const struct registration *registration)
{
    if (!(engine->roles & 1U << registration->role))
        return drop(registry, "role", "--prefill or --decode gives that engine the other role");
    if (write_peers(engine, registration))
        note_restart(engine);
    return true;
}

static bool admit(struct registry *registry, const struct registration *registration)
{
    struct member *member = find_member(registry, &registration->url);
    if (member)
        return renew_member(member, registration);

    /* In a split fleet, only an engine that has just been added has no role. */
    struct problem unused;
    struct engine *engine = fleet_add(registry->control->fleet, &registration->url, &unused);
    if (engine && engine->roles != 1U << ROLE_WHOLE)
        return describe_given(registry, engine, registration);

    member = engine ? add_member(registry, engine, registration->role) : NULL;
    if (!member)
        return drop(registry, "full", "there is no room for another engine");
    if (renew_member(member, registration))
        return true;
    remove_member(member);
    return false;
}

static void on_message(void *owner, const struct wire_message *message)
{
    struct registry *registry = owner;
    metrics_count(METRIC_FEED_MESSAGES, LABELS(feed));

    /* The first frame is the sender's identity. */
    struct unpacked unpacked = {0};
    struct registration registration = {0};
    const msgpack_object *map = message->count > 1 ? unpack(&unpacked, message->frames[1]) : NULL;
    const char *fault = registration_read(map, registry->needs_mode, &registration);
    unpacked_free(&unpacked);

    if (fault) {
        drop(registry, "malformed", fault);
    } else if (registry->knows_mode && registration.peer.writes != registry->writes) {
        drop(registry, "mode", "its transfer_mode is not that of the first engine to register");
    } else if (admit(registry, &registration)) {
        registry->knows_mode = true;
        registry->writes = registration.peer.writes;
    }
}

/* ZeroMQ would wrap a port that is too large, and listen somewhere else. */
static bool check(const struct options *options, struct problem *problem)
{
    const char *address = options->registration_address;
    if (!address)
        return true;
    const char *colon = strrchr(address, ':');
    uint64_t port;
    return (colon && slice_to_unsigned(slice_of(colon + 1), &port) && port <= UINT16_MAX &&
            strlen(address) <= LISTEN_BYTES_MAX) ||
           problem_set(problem, "--vllm-discovery-address: write HOST:PORT, such as 0.0.0.0:30001");
}

static bool listen_on(struct wire_socket *socket, const char *address, struct problem *problem)
{
    char endpoint[sizeof "tcp://" + LISTEN_BYTES_MAX];
    snprintf(endpoint, sizeof endpoint, "tcp://%s", address);
    return wire_bind(socket, endpoint, problem);
}

static bool start(const struct control *control, void **state, struct problem *problem)
{
    const struct options *options = control->options;
    if (!options->registration_address)
        return true;
    struct registry *registry = *state = calloc(1, sizeof *registry);
    if (!registry)
        return problem_set(problem, "out of memory");

    registry->control = control;
    registry->needs_mode = strcmp(options->connector, "moriio") == 0;
    list_init(&registry->members);

    struct wire_plan plan = {
        .type = ZMQ_ROUTER,
        .frame_bytes_max = MESSAGE_BYTES_MAX,
        .queue_length = QUEUED_MESSAGES_MAX,
        .owner = registry,
        .received = on_message,
    };
    registry->socket = wire_open(control->loop, &plan, problem);
    if (!registry->socket || !listen_on(registry->socket, options->registration_address, problem))
        return problem_set(problem, "--vllm-discovery-address: %s", problem->message);
    log_info("registrations on %s", wire_endpoint(registry->socket));
    return true;
}

static void stop(void *state)
{
    struct registry *registry = state;
    wire_close(registry->socket);
    LIST_EACH (link, &registry->members)
        free_member(CONTAINER_OF(link, struct member, link));
    free(registry);
}

const struct control_part registrations_part = {start, stop, check};
