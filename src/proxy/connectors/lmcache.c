/* production-stack's disaggregated_prefill: the engines share the cache without being told how. */
#include "proxy/connectors/connector.h"

static void write_prefill(const struct transfer *transfer, struct edits *edits)
{
    /* The first edit of a name is the one that counts. */
    edits_remove(edits, "max_completion_tokens");
    edits_remove(edits, "min_tokens");
    limit_to_one_token(transfer, edits);
}

static void write_decode(const struct transfer *transfer, struct edits *edits)
{
    (void)transfer;
    (void)edits;
}

const struct connector connector_lmcache = {
    .write_prefill = write_prefill,
    .write_decode = write_decode,
};
