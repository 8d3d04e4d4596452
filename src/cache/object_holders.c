#include "cache/object_holders.h"

#include "base/hash.h"
#include "base/random.h"

#include <stdatomic.h>
#include <stdlib.h>

enum {
    SLOT_COUNT = 1 << 17
};

/* The two halves of different writes do not check out, and so read as a forgotten id. */
struct slot {
    _Atomic uint64_t holder;
    _Atomic uint64_t check; /* The holder, XORed with the id's hash. */
};

struct object_holders {
    uint64_t seed;
    struct slot slots[SLOT_COUNT];
};

struct object_holders *object_holders_create(void)
{
    struct object_holders *holders = calloc(1, sizeof *holders);
    if (holders)
        holders->seed = random_seed();
    return holders;
}

void object_holders_destroy(struct object_holders *holders)
{
    free(holders);
}

void object_holders_note(struct object_holders *holders, uint64_t object, uint64_t holder)
{
    uint64_t hash = hash_chain(holders->seed, object);
    struct slot *slot = &holders->slots[hash % SLOT_COUNT];
    slot->holder = holder;
    slot->check = holder ^ hash;
}

uint64_t object_holders_find(const struct object_holders *holders, uint64_t object)
{
    uint64_t hash = hash_chain(holders->seed, object);
    const struct slot *slot = &holders->slots[hash % SLOT_COUNT];
    uint64_t holder = slot->holder;
    return (holder ^ hash) == slot->check ? holder : 0;
}
