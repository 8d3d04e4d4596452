#include "placement/sessions.h"

#include "base/random.h"

#include <stdlib.h>

struct binding {
    struct binding_key key;
    struct binding *next; /* In its bucket, or among the vacant. */
    struct list link;
    double used_s;

    /* The target is not held, so it may go and another take its slot. */
    uint64_t joined;
    uint32_t slot;
};

struct sessions {
    uint64_t seed;
    struct list by_use; /* Longest idle first. */
    struct binding *vacant;
    size_t touched; /* Bindings from here on have never been used. */

    struct tally {
        uint64_t joined;
        uint32_t bindings;
    } tallies[TARGETS_MAX];

    /* By id alone, so that a session's bindings are found together. */
    struct binding *buckets[BINDINGS_MAX];
    struct binding bindings[BINDINGS_MAX];
};

struct sessions *sessions_create(void)
{
    struct sessions *sessions = calloc(1, sizeof *sessions);
    if (sessions) {
        sessions->seed = random_seed();
        list_init(&sessions->by_use);
    }
    return sessions;
}

void sessions_destroy(struct sessions *sessions)
{
    free(sessions);
}

static size_t bucket_of(const struct sessions *sessions, uint64_t id_hash)
{
    return hash_chain(sessions->seed, id_hash) % BINDINGS_MAX;
}

static struct binding *find_binding(const struct sessions *sessions, const struct binding_key *key)
{
    struct binding *binding = sessions->buckets[bucket_of(sessions, key->id_hash)];
    while (binding && (binding->key.id_hash != key->id_hash || binding->key.model != key->model ||
                       binding->key.role != key->role))
        binding = binding->next;
    return binding;
}

static void vacate(struct sessions *sessions, struct binding *binding)
{
    struct tally *tally = &sessions->tallies[binding->slot];
    tally->bindings -= tally->joined == binding->joined;

    struct binding **place = &sessions->buckets[bucket_of(sessions, binding->key.id_hash)];
    while (*place != binding)
        place = &(*place)->next;
    *place = binding->next;

    list_remove(&binding->link);
    binding->next = sessions->vacant;
    sessions->vacant = binding;
}

static struct binding *longest_idle(const struct sessions *sessions)
{
    return CONTAINER_OF(sessions->by_use.next, struct binding, link);
}

static struct binding *take_binding(struct sessions *sessions)
{
    if (!sessions->vacant && sessions->touched < BINDINGS_MAX)
        return &sessions->bindings[sessions->touched++];
    if (!sessions->vacant)
        vacate(sessions, longest_idle(sessions));

    struct binding *binding = sessions->vacant;
    sessions->vacant = binding->next;
    return binding;
}

uint64_t sessions_find(const struct sessions *sessions, const struct binding_key *key)
{
    const struct binding *binding = find_binding(sessions, key);
    return binding ? binding->joined : 0;
}

uint32_t sessions_count(const struct sessions *sessions, const struct target *target)
{
    const struct tally *tally = &sessions->tallies[target->slot];
    return tally->joined == target->joined ? tally->bindings : 0;
}

void sessions_bind(struct sessions *sessions, const struct binding_key *key,
                   const struct target *target, double now_s)
{
    struct binding *binding = find_binding(sessions, key);
    if (binding)
        vacate(sessions, binding);
    binding = take_binding(sessions);

    struct binding **bucket = &sessions->buckets[bucket_of(sessions, key->id_hash)];
    *binding = (struct binding){*key, *bucket, .used_s = now_s, target->joined, target->slot};
    *bucket = binding;
    list_append(&sessions->by_use, &binding->link);
    sessions->tallies[target->slot] =
        (struct tally){target->joined, sessions_count(sessions, target) + 1};
}

void sessions_finish(struct sessions *sessions, uint64_t id_hash)
{
    for (struct binding *next = sessions->buckets[bucket_of(sessions, id_hash)]; next;) {
        struct binding *binding = next;
        next = binding->next;
        if (binding->key.id_hash == id_hash)
            vacate(sessions, binding);
    }
}

void sessions_expire(struct sessions *sessions, double before_s)
{
    while (!list_is_empty(&sessions->by_use) && longest_idle(sessions)->used_s < before_s)
        vacate(sessions, longest_idle(sessions));
}
