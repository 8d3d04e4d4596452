#include "proxy/connectors/connector.h"

#include <inttypes.h>

/* By --routing-logic, or else by --kv-connector. */
static const struct {
    const char *name;
    const struct connector *connector;
} connectors[] = {{"disaggregated_prefill", &connector_lmcache},
                  {"disaggregated_prefill_orchestrated", &connector_orchestrated},
#define AS_ROW(name) {#name, &connector_##name},
                  CONNECTORS(AS_ROW)};

const struct connector *connector_select(const struct options *options)
{
    if (!options->split)
        return NULL;
    if (options->split_sglang)
        return &connector_sglang;

    for (size_t i = 0; i < COUNT_OF(connectors); i++) {
        if (strcmp(connectors[i].name, options->connector_name) == 0)
            return connectors[i].connector;
    }
    return NULL;
}

void write_transfer_id(const struct transfer *transfer, struct buffer *out)
{
    uint64_t high = transfer->nonce[0];
    uint64_t low = transfer->nonce[1];
    buffer_printf(
        out, "\"xfer-%08" PRIx64 "-%04" PRIx64 "-4%03" PRIx64 "-%04" PRIx64 "-%012" PRIx64 "\"",
        high >> 32, high >> 16 & 0xffff, high & 0xfff, 0x8000 | low >> 50, low & 0xffffffffffff);
}

/* With a minimum too, prefill always ends by length, and never by a first token that is a stop. */
static void limit_tokens(struct edits *edits)
{
    edits_set(edits, "max_tokens", SLICE("1"));
    edits_set(edits, "min_tokens", SLICE("1"));
}

void limit_to_one_token(const struct transfer *transfer, struct edits *edits)
{
    const struct outline *body = transfer->body;
    edits_set(edits, "stream", SLICE("false"));
    edits_remove(edits, "stream_options");

    switch (transfer->endpoint->output_limit) {
    case LIMIT_MAX_OUTPUT_TOKENS:
        edits_set(edits, "max_output_tokens", SLICE("1"));
        if (outline_get(body, "min_tokens").data)
            edits_set(edits, "min_tokens", SLICE("1"));

        /* In the background, the engine would answer before it could say where the cache is. */
        edits_remove(edits, "background");
        break;
    case LIMIT_SAMPLING_PARAMS: {
        struct slice sampling = outline_get(body, "sampling_params");
        struct edits inner = {0};
        limit_tokens(&inner);
        edits_write(&inner, sampling, edits_compose(edits, "sampling_params"));
        break;
    }
    default:
        limit_tokens(edits);
        if (outline_get(body, "max_completion_tokens").data)
            edits_set(edits, "max_completion_tokens", SLICE("1"));
    }
}
