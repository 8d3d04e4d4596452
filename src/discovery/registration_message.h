/* What a prefill or decode engine says when it announces itself. */
#pragma once

#include "fleet/connector_state.h"
#include "wire/unpack.h"

struct registration {
    enum role role;
    struct url url;
    int rank;            /* NO_RANK if it speaks for the whole engine. */
    uint32_t rank_count; /* Zero if it does not say. */
    struct kv_peer peer;
};

/* Fills in a registration that is all zeros. Returns NULL, or what is wrong with the message. */
const char *registration_read(const msgpack_object *map, bool needs_mode,
                              struct registration *registration);
