#include "placement/sessions.h"

#include "base/random.h"

#include <stdlib.h>

struct seat {
    struct seat_key key;
    struct seat *next; /* In its bucket, or among the vacant. */
    struct list link;
    double used_s;

    /* The target is not held, so it may go and another take its slot. */
    uint64_t joined;
    uint32_t slot;
};

struct sessions {
    uint64_t seed;
    struct list by_use; /* Longest idle first. */
    struct seat *vacant;
    size_t touched; /* Seats from here on have never been used. */

    struct tally {
        uint64_t joined;
        uint32_t seats;
    } tallies[TARGETS_MAX];

    /* By id alone, so that a session's seats are found together. */
    struct seat *buckets[SEATS_MAX];
    struct seat seats[SEATS_MAX];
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
    return hash_chain(sessions->seed, id_hash) % SEATS_MAX;
}

static struct seat *find_seat(const struct sessions *sessions, const struct seat_key *key)
{
    struct seat *seat = sessions->buckets[bucket_of(sessions, key->id_hash)];
    while (seat && (seat->key.id_hash != key->id_hash || seat->key.model != key->model ||
                    seat->key.role != key->role))
        seat = seat->next;
    return seat;
}

static void vacate(struct sessions *sessions, struct seat *seat)
{
    struct tally *tally = &sessions->tallies[seat->slot];
    tally->seats -= tally->joined == seat->joined;

    struct seat **place = &sessions->buckets[bucket_of(sessions, seat->key.id_hash)];
    while (*place != seat)
        place = &(*place)->next;
    *place = seat->next;

    list_remove(&seat->link);
    seat->next = sessions->vacant;
    sessions->vacant = seat;
}

static struct seat *longest_idle(const struct sessions *sessions)
{
    return CONTAINER_OF(sessions->by_use.next, struct seat, link);
}

static struct seat *take_seat(struct sessions *sessions)
{
    if (!sessions->vacant && sessions->touched < SEATS_MAX)
        return &sessions->seats[sessions->touched++];
    if (!sessions->vacant)
        vacate(sessions, longest_idle(sessions));

    struct seat *seat = sessions->vacant;
    sessions->vacant = seat->next;
    return seat;
}

uint64_t sessions_find(const struct sessions *sessions, const struct seat_key *key)
{
    const struct seat *seat = find_seat(sessions, key);
    return seat ? seat->joined : 0;
}

uint32_t sessions_count(const struct sessions *sessions, const struct target *target)
{
    const struct tally *tally = &sessions->tallies[target->slot];
    return tally->joined == target->joined ? tally->seats : 0;
}

void sessions_seat(struct sessions *sessions, const struct seat_key *key,
                   const struct target *target, double now_s)
{
    struct seat *seat = find_seat(sessions, key);
    if (seat)
        vacate(sessions, seat);
    seat = take_seat(sessions);

    struct seat **bucket = &sessions->buckets[bucket_of(sessions, key->id_hash)];
    *seat = (struct seat){*key, *bucket, .used_s = now_s, target->joined, target->slot};
    *bucket = seat;
    list_append(&sessions->by_use, &seat->link);
    sessions->tallies[target->slot] =
        (struct tally){target->joined, sessions_count(sessions, target) + 1};
}

void sessions_finish(struct sessions *sessions, uint64_t id_hash)
{
    for (struct seat *next = sessions->buckets[bucket_of(sessions, id_hash)]; next;) {
        struct seat *seat = next;
        next = seat->next;
        if (seat->key.id_hash == id_hash)
            vacate(sessions, seat);
    }
}

void sessions_expire(struct sessions *sessions, double before_s)
{
    while (!list_is_empty(&sessions->by_use) && longest_idle(sessions)->used_s < before_s)
        vacate(sessions, longest_idle(sessions));
}
