/*
 * NIXL, and P2P NCCL, which differs only in that its engines register. In pull mode the prefill
 * reply says where the blocks are. In push mode it says where the engine is, and once that is known
 * both legs can start together.
 */
#include "proxy/connectors/connector.h"

static void write_prefill(const struct transfer *transfer, struct edits *edits)
{
    limit_to_one_token(transfer, edits);
    edits_set(
        edits, TRANSFER_PARAMETERS,
        SLICE("{" FOR_PREFILL "," NO_REMOTE_BLOCKS ",\"remote_host\":null,\"remote_port\":null}"));
}

static bool runs_together(const struct transfer *transfer)
{
    return fleet_read_peer(transfer->prefill).push_identity == transfer->prefill->identity;
}

static void write_decode(const struct transfer *transfer, struct edits *edits)
{
    if (!runs_together(transfer)) {
        if (transfer->parameters.data)
            edits_set(edits, TRANSFER_PARAMETERS, transfer->parameters);
        return;
    }

    struct kv_peer peer = fleet_read_peer(transfer->prefill);
    struct edits inner = {0};
    json_write_string(edits_compose(&inner, "remote_request_id"), slice_of(transfer->request_id));
    edits_write(&inner, slice_of(peer.push_parameters), edits_compose(edits, TRANSFER_PARAMETERS));
}

static bool describe_push(struct slice parameters, struct buffer *out)
{
    static const char *const names[] = {"remote_engine_id", "remote_host", "remote_port"};
    struct json root;
    json_parse(parameters, &root, NULL);
    if (!json_string_is(json_get(root, "transfer_mode"), "push"))
        return false;

    buffer_append_text(out, "{" FOR_DECODE);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct json value = json_get(root, names[i]);
        if (!json_is_set(value))
            return false;
        buffer_printf(out, ",\"%s\":%.*s", names[i], SLICE_PRINT(json_text(value)));
    }
    struct json size = json_get(root, "tp_size");
    struct slice size_text = json_is_set(size) ? json_text(size) : SLICE("1");
    buffer_printf(out, ",\"tp_size\":%.*s}", SLICE_PRINT(size_text));
    return !out->failed;
}

static void learn(const struct transfer *transfer)
{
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
