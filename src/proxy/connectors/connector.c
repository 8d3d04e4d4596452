#include "proxy/connectors/connector.h"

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
