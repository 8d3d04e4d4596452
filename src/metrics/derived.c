/*
 * Series that restate others under an upstream's name. They are made when the page is written, so
 * that they cost a request nothing.
 */
#include "metrics/series.h"

/* Each turns a source's labels into those of the result. False means that it has no part in it. */

static bool keep_all(struct labels *labels)
{
    (void)labels;
    return true;
}

static bool has_label(const struct labels *labels, size_t position, const char *value)
{
    return slice_is(slice_of(labels->values[position]), value);
}

static bool for_embeddings(struct labels *labels)
{
    return has_label(labels, 0, "/v1/embeddings");
}

static bool for_imbalance(struct labels *labels)
{
    return has_label(labels, 0, "cache_aware") && has_label(labels, 2, "load_aware");
}

static bool by_worker(struct labels *labels)
{
    *labels = LABELS(labels->values[1]);
    return true;
}

static bool by_engine_in_role(struct labels *labels, const char *role)
{
    bool has_role = has_label(labels, 3, role);
    *labels = LABELS(labels->values[2]);
    return has_role;
}

static bool by_prefill_engine(struct labels *labels)
{
    return by_engine_in_role(labels, "prefill");
}

static bool by_decode_engine(struct labels *labels)
{
    return by_engine_in_role(labels, "decode");
}

static bool by_breaker_outcome(struct labels *labels)
{
    *labels = LABELS(labels->values[0], labels->values[3]);
    return labels->values[1] != NULL;
}

/* A counter that comes from a histogram is its count. */
static const struct {
    enum metric result;
    enum metric source;
    bool (*relabel)(struct labels *labels);
} derivations[] = {
    {METRIC_REQUESTS, METRIC_GENERATE_SECONDS, keep_all},
    {METRIC_EMBEDDINGS, METRIC_GENERATE_SECONDS, for_embeddings},
    {METRIC_EMBEDDINGS_SECONDS, METRIC_GENERATE_SECONDS, for_embeddings},
    {METRIC_IMBALANCES, METRIC_ROUTING_DECISIONS, for_imbalance},
    {METRIC_WORKER_DISPATCHES, METRIC_POLICY_DISPATCHES, by_worker},
    {METRIC_PREFILL_DISPATCHES, METRIC_POLICY_DISPATCHES, by_prefill_engine},
    {METRIC_DECODE_DISPATCHES, METRIC_POLICY_DISPATCHES, by_decode_engine},
    {METRIC_BREAKER_OUTCOMES, METRIC_ATTEMPT_SECONDS, by_breaker_outcome},
    {METRIC_SPLIT_REQUESTS, METRIC_SPLIT_SECONDS, keep_all},
};

static void derive_from(struct series source, struct buffer *all)
{
    for (size_t i = 0; i < COUNT_OF(derivations); i++) {
        if (derivations[i].source != source.metric)
            continue;
        struct series result = source;
        result.metric = derivations[i].result;
        if (metric_bounds(source.metric) && !metric_bounds(result.metric))
            result.sum = (double)series_count(&source);
        if (derivations[i].relabel(&result.labels))
            BUFFER_PUSH(all, result);
    }
}

static void drop_unnamed_labels(struct series *series)
{
    size_t named = 0;
    for (struct slice names = slice_of(metric_specs[series->metric].label_names); names.length > 0;
         named++)
        slice_cut(&names, ',');
    for (size_t i = named; i < METRIC_LABELS_MAX; i++)
        series->labels.values[i] = NULL;
}

void series_derive(struct buffer *all)
{
    /* The buffer grows, and may move, as this goes. */
    for (size_t offset = 0; offset < all->length; offset += sizeof(struct series)) {
        derive_from(*(struct series *)(all->data + offset), all);
        drop_unnamed_labels((struct series *)(all->data + offset));
    }
}
