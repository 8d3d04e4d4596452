/*
 * NIXL, and P2P NCCL, which differs only in that its engines register. In pull mode the prefill
 * reply says where the blocks are. In push mode it says where the engine is, and once that is known
 * both legs can start together.
 */
#include "proxy/connectors/connector.h"

/* Only a push needs the transfer id, but an engine's mode is unknown until it has replied. */
static void write_prefill(const struct transfer *transfer, struct edits *edits)
{
    limit_to_one_token(transfer, edits);
    struct buffer *out = edits_compose(edits, TRANSFER_PARAMETERS);
    buffer_append_text(out, "{" FOR_PREFILL "," NO_REMOTE_BLOCKS
                            ",\"remote_host\":null,\"remote_port\":null,\"transfer_id\":");
    write_transfer_id(transfer, out);
    buffer_append_byte(out, '}');
}

static bool runs_together(const struct transfer *transfer)
{
    return fleet_read_peer(transfer->prefill).push_identity == transfer->prefill->identity;
}

bool nixl_is_push(struct slice parameters)
{
    return slice_is(text_member(parameters, "transfer_mode"), "\"push\"");
}

static void write_decode(const struct transfer *transfer, struct edits *edits)
{
    struct kv_peer peer = fleet_read_peer(transfer->prefill);
    struct slice parameters = transfer->parameters;
    if (!parameters.data && peer.push_identity == transfer->prefill->identity)
        parameters = slice_of(peer.push_parameters);
    if (!nixl_is_push(parameters)) {
        if (parameters.data)
            edits_set(edits, TRANSFER_PARAMETERS, parameters);
        return;
    }

    struct edits inner = {0};
    write_transfer_id(transfer, edits_compose(&inner, "transfer_id"));
    if (!text_member(parameters, "remote_request_id").data)
        json_write_string(edits_compose(&inner, "remote_request_id"),
                          slice_of(transfer->request_id));
    edits_write(&inner, parameters, edits_compose(edits, TRANSFER_PARAMETERS));
}

/* Keeps every parameter but those that are true of one request only. */
static bool describe_push(struct slice parameters, struct buffer *out)
{
    static const char *const needed[] = {"remote_engine_id", "remote_host", "remote_port",
                                         "tp_size"};
    static const char *const of_request[] = {
        "remote_block_ids",          "remote_request_id",      "remote_num_tokens",
        "remote_blocks_expiry_time", "remote_lease_extension", "transfer_id",
    };
    struct json root;
    json_parse(parameters, &root, NULL);
    for (size_t i = 0; i < COUNT_OF(needed); i++) {
        if (!json_is_set(json_get(root, needed[i])))
            return false;
    }

    struct edits edits = {0};
    for (size_t i = 0; i < COUNT_OF(of_request); i++)
        edits_remove(&edits, of_request[i]);
    edits_write(&edits, parameters, out);
    return !out->failed;
}

static void learn(const struct transfer *transfer)
{
    if (!nixl_is_push(transfer->parameters))
        return;

    struct kv_peer peer = fleet_read_peer(transfer->prefill);
    struct buffer text = {0};
    if (describe_push(transfer->parameters, &text) && text.length < sizeof peer.push_parameters) {
        *(char *)mempcpy(peer.push_parameters, text.data, text.length) = '\0';
        peer.push_identity = transfer->prefill->identity;
        fleet_write_peer(transfer->prefill, &peer);
    }
    buffer_free(&text);
}

const struct connector connector_nixl = {
    .write_prefill = write_prefill,
    .write_decode = write_decode,
    .runs_together = runs_together,
    .learn = learn,
};
