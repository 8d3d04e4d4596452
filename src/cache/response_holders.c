#include "cache/response_holders.h"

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

struct response_holders {
    uint64_t seed;
    struct slot slots[SLOT_COUNT];
};

struct response_holders *response_holders_create(void)
{
    struct response_holders *holders = calloc(1, sizeof *holders);
    if (holders)
        holders->seed = random_seed();
    return holders;
}

void response_holders_destroy(struct response_holders *holders)
{
    free(holders);
}

void response_holders_note(struct response_holders *holders, struct slice id, uint64_t holder)
{
    uint64_t hash = hash_bytes(id, holders->seed);
    struct slot *slot = &holders->slots[hash % SLOT_COUNT];
    slot->holder = holder;
    slot->check = holder ^ hash;
}

uint64_t response_holders_find(const struct response_holders *holders, struct slice id)
{
    uint64_t hash = hash_bytes(id, holders->seed);
    const struct slot *slot = &holders->slots[hash % SLOT_COUNT];
    uint64_t holder = slot->holder;
    return (holder ^ hash) == slot->check ? holder : 0;
}
