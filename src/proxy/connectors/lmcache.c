/* production-stack's disaggregated_prefill: the engines share the cache without being told how. */
#include "proxy/connectors/connector.h"

static void write_prefill(const struct transfer *transfer, struct edits *edits)
{
    if (transfer->endpoint->output_limit != LIMIT_MAX_TOKENS) {
        limit_to_one_token(transfer, edits);
        return;
    }

    /* production-stack removes the other limits, where its second flow lowers them. */
    edits_set(edits, "max_tokens", SLICE("1"));
    edits_set(edits, "stream", SLICE("false"));
    edits_remove(edits, "stream_options");
    edits_remove(edits, "max_completion_tokens");
    edits_remove(edits, "min_tokens");

    /*
     * vLLM refuses a budget for thinking that exceeds max_tokens, unless the body is marked as a
     * prefill leg, which this one is not. The prompt is the same without the budget.
     */
    if (text_member(outline_get(transfer->body, "thinking"), "budget_tokens").data)
        edits_remove(edits, "thinking");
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
