/* Mooncake: both engines are given a transfer id, and decode is told the prefill's bootstrap. */
#include "proxy/connectors/connector.h"

static void write_prefill(const struct transfer *transfer, struct edits *edits)
{
    limit_to_one_token(transfer, edits);
    struct buffer *out = edits_compose(edits, TRANSFER_PARAMETERS);
    buffer_append_text(out, "{" FOR_PREFILL ",\"transfer_id\":");
    write_transfer_id(transfer, out);
    buffer_append_byte(out, '}');
}

static void write_decode(const struct transfer *transfer, struct edits *edits)
{
    const struct engine *engine = transfer->prefill->engine;
    struct kv_peer peer = fleet_read_peer(transfer->prefill);

    struct buffer *out = edits_compose(edits, TRANSFER_PARAMETERS);
    buffer_printf(out, "{" FOR_DECODE ",\"remote_engine_id\":%s,\"remote_bootstrap_addr\":",
                  peer.engine_id[0] ? peer.engine_id : "null");
    buffer_printf(out, "\"http://%s:%u\",\"transfer_id\":", url_bracket(engine->url.host).text,
                  engine_mooncake_port(engine));
    write_transfer_id(transfer, out);
    buffer_append_byte(out, '}');
}

const struct connector connector_mooncake = {
    .write_prefill = write_prefill,
    .write_decode = write_decode,
    .needs_engine_id = true,
};
