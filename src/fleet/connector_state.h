/* What the prefill/decode connectors keep on each target. Discovery supplies most of it. */
#pragma once

#include "fleet/engine.h"

struct kv_peer {
    /* These three are as the engine registered them, for P2P NCCL and MoRI-IO. */
    char address[256];
    uint32_t tensor_ranks; /* Zero if the engine did not say. */
    bool writes;           /* MoRI-IO's WRITE mode. */

    char engine_id[256]; /* JSON text, from Mooncake's bootstrap server. */

    /* A JSON object, learnt from NIXL in push mode, and the identity that it is true of. */
    char push_parameters[512];
    uint64_t push_identity;
};

struct connector_state {
    struct kv_peer peer;        /* Under the fleet's lock, which the two functions below take. */
    _Atomic bool has_engine_id; /* Placement reads this without the lock. */
};

struct kv_peer fleet_read_peer(const struct target *target);
void fleet_write_peer(struct target *target, const struct kv_peer *peer);

static inline uint16_t engine_mooncake_port(const struct engine *engine)
{
    uint16_t given = engine->bootstrap_port;
    return given ? given : 8998;
}
