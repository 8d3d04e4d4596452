/*
 * A connector says how the two bodies of a split request are made, and whether the legs run in turn
 * or together. Everything else is the same for all, and is in split.c.
 */
#pragma once

#include "api/edits.h"
#include "api/endpoint.h"
#include "config/options.h"
#include "fleet/connector_state.h"
#include "fleet/fleet.h"

/* One try at moving one request's KV cache. */
struct transfer {
    const struct endpoint *endpoint;
    const struct outline *body;
    const char *request_id; /* As both engines are told it. */
    uint64_t nonce[2];

    struct target *prefill;
    struct target *decode;   /* While the prefill body is made, NULL unless they were paired. */
    struct slice parameters; /* The prefill reply's kv_transfer_params, once there are any. */
};

struct connector {
    void (*write_prefill)(const struct transfer *transfer, struct edits *edits);
    void (*write_decode)(const struct transfer *transfer, struct edits *edits);

    /* These two may be NULL. The first is asked once the prefill target has been chosen. */
    bool (*runs_together)(const struct transfer *transfer);
    void (*learn)(const struct transfer *transfer);

    bool needs_engine_id; /* A prefill target cannot serve until its kv_peer has one. */
};

#define AS_CONNECTOR_DECLARATION(name) extern const struct connector connector_##name;
CONNECTORS(AS_CONNECTOR_DECLARATION)

/* These come with a way of splitting the fleet, and not by --kv-connector. */
extern const struct connector connector_sglang, connector_lmcache, connector_orchestrated;

/* NULL if the fleet is not split. */
const struct connector *connector_select(const struct options *options);

/* What connectors share. */

#define TRANSFER_PARAMETERS "kv_transfer_params"
#define FOR_PREFILL "\"do_remote_decode\":true,\"do_remote_prefill\":false"
#define FOR_DECODE "\"do_remote_decode\":false,\"do_remote_prefill\":true"
#define NO_REMOTE_BLOCKS "\"remote_engine_id\":null,\"remote_block_ids\":null"

/* Appends a JSON string that is the same for both legs, and new for each prefill. */
void write_transfer_id(const struct transfer *transfer, struct buffer *out);

/* Whether a prefill reply's parameters are those of NIXL in push mode. */
bool nixl_is_push(struct slice parameters);

/* Makes the prefill engine stop after one token, and answer in one piece. */
void limit_to_one_token(const struct transfer *transfer, struct edits *edits);

/* The number by which the target's engine knows it, or NO_RANK. */
static inline int target_rank_number(const struct target *target)
{
    return target->rank == NO_RANK ? NO_RANK : target->rank - target->engine->rank_offset;
}
