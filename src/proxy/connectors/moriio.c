/* MoRI-IO. In READ mode the legs run in turn, and in WRITE mode together. */
#include "proxy/connectors/connector.h"

#include <inttypes.h>

static bool runs_together(const struct transfer *transfer)
{
    return fleet_read_peer(transfer->prefill).writes;
}

static void write_parameters(const struct transfer *transfer, const char *direction,
                             const struct target *remote, struct edits *edits)
{
    struct buffer *out = edits_compose(edits, TRANSFER_PARAMETERS);
    buffer_printf(out,
                  "{%s," NO_REMOTE_BLOCKS ",\"transfer_id\":\"tx-%016" PRIx64 "%016" PRIx64
                  "\",\"remote_dp_size\":%u",
                  direction, transfer->nonce[0], transfer->nonce[1],
                  engine_rank_count(remote->engine));

    if (runs_together(transfer)) {
        uint32_t tensor_ranks = fleet_read_peer(remote).tensor_ranks;
        buffer_printf(out, ",\"remote_tp_size\":%u", MAX(tensor_ranks, 1));
        if (remote->rank != NO_RANK)
            buffer_printf(out, ",\"remote_dp_rank\":%d", target_rank_number(remote));
    }
    buffer_append_byte(out, '}');
}

/* Its engines always register, so the decode target has been chosen by now. */
static void write_prefill(const struct transfer *transfer, struct edits *edits)
{
    limit_to_one_token(transfer, edits);
    write_parameters(transfer, FOR_PREFILL, transfer->decode, edits);
}

static void write_decode(const struct transfer *transfer, struct edits *edits)
{
    if (runs_together(transfer)) {
        write_parameters(transfer, FOR_DECODE, transfer->prefill, edits);
    } else if (transfer->parameters.data) {
        struct edits inner = {0};
        buffer_append_unsigned(edits_compose(&inner, "remote_dp_size"),
                               engine_rank_count(transfer->prefill->engine));
        edits_write(&inner, transfer->parameters, edits_compose(edits, TRANSFER_PARAMETERS));
    }
}

const struct connector connector_moriio = {
    .write_prefill = write_prefill,
    .write_decode = write_decode,
    .runs_together = runs_together,
};
