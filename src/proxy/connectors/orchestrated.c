/* production-stack's form of NIXL's pull flow, for engines that do not know their own address. */
#include "proxy/connectors/connector.h"

static void write_prefill(const struct transfer *transfer, struct edits *edits)
{
    connector_nixl.write_prefill(transfer, edits);
}

static void write_decode(const struct transfer *transfer, struct edits *edits)
{
    if (!slice_find(transfer->parameters, SLICE(":")))
        return; /* None, or an empty object. */

    struct edits inner = {0};
    json_write_string(edits_compose(&inner, "remote_host"),
                      slice_of(transfer->prefill->engine->url.host));
    if (nixl_is_push(transfer->parameters))
        write_transfer_id(transfer, edits_compose(&inner, "transfer_id"));
    edits_write(&inner, transfer->parameters, edits_compose(edits, TRANSFER_PARAMETERS));
}

const struct connector connector_orchestrated = {
    .write_prefill = write_prefill,
    .write_decode = write_decode,
};
