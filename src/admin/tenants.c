#include "admin/tenants.h"

#include "base/json.h"

#include <math.h>
#include <stdlib.h>

enum {
    TENANTS_SHOWN_MAX = 50
};

static const struct {
    enum metric metric;
    const char *member;
} tallies[TALLY_COUNT] = {
    [TALLY_REQUESTS] = {METRIC_TENANT_REQUESTS, "requests"},
    [TALLY_PROMPT_TOKENS] = {METRIC_TENANT_PROMPT_TOKENS, "prompt_tokens"},
    [TALLY_CACHED_TOKENS] = {METRIC_TENANT_CACHED_TOKENS, "cached_tokens"},
    [TALLY_OUTPUT_TOKENS] = {METRIC_TENANT_OUTPUT_TOKENS, "output_tokens"},
    [TALLY_ESTIMATED_TOKENS] = {METRIC_TENANT_ESTIMATED_TOKENS, "estimated_tokens"},
};

static void read_tenant(const struct tenant *tenant, struct readings *readings)
{
    for (const struct model_usage *usage = tenant->usage; usage; usage = usage->next) {
        for (enum tally tally = 0; tally < TALLY_COUNT; tally++)
            readings_add(readings, tallies[tally].metric, LABELS(tenant->name, usage->model),
                         (double)usage->counts[tally]);
    }
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
        if (tenant->refusals[limit] > 0)
            readings_add(readings, METRIC_TENANT_REFUSALS, LABELS(tenant->name, limit_name(limit)),
                         (double)tenant->refusals[limit]);
    }
    if (tenant->usage || tenant->quota.open_requests > 0)
        readings_add(readings, METRIC_TENANT_IN_FLIGHT, LABELS(tenant->name),
                     (double)tenant->quota.open_requests);
}

void tenants_read_metrics(const struct tenant_list *list, struct readings *readings)
{
    readings->series.failed |= list->has_failed;
    for (size_t i = 0; i < list->count; i++) {
        pthread_mutex_lock(&list->items[i]->lock);
        read_tenant(list->items[i], readings);
        tenant_unlock(list->items[i]);
    }
}

struct ranked {
    struct tenant *tenant;
    uint64_t tokens;
};

static int compare_ranked(const void *left_pointer, const void *right_pointer)
{
    const struct ranked *left = left_pointer;
    const struct ranked *right = right_pointer;
    if (left->tokens != right->tokens)
        return left->tokens > right->tokens ? -1 : 1;
    return strcmp(left->tenant->name, right->tenant->name);
}

static struct ranked rank(struct tenant *tenant)
{
    struct ranked ranked = {tenant};
    pthread_mutex_lock(&tenant->lock);
    for (const struct model_usage *usage = tenant->usage; usage; usage = usage->next)
        ranked.tokens += usage->counts[TALLY_PROMPT_TOKENS] + usage->counts[TALLY_OUTPUT_TOKENS];
    tenant_unlock(tenant);
    return ranked;
}

static void write_quotas(const struct tenant *tenant, struct buffer *out)
{
    const char *separator = "";
    buffer_append_text(out, ",\"quotas\":[");
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
        if (tenant->settings->limits.of[limit] == 0)
            continue;
        buffer_printf(out, "%s{", separator);
        json_add_text(out, "name", slice_of(limit_name(limit)));
        json_add_number(out, "limit", (double)tenant->settings->limits.of[limit]);
        json_add_number(out, "used", ceil(tenant->quota.used.of[limit]));
        json_add_number(out, "refusals", (double)tenant->refusals[limit]);
        buffer_append_byte(out, '}');
        separator = ",";
    }
    buffer_append_byte(out, ']');
}

static void write_tenant(struct tenant *tenant, struct buffer *out)
{
    buffer_append_byte(out, '{');
    json_add_text(out, "name", slice_of(tenant->name));
    json_add_text(out, "class", slice_of(tenant_class_name(tenant->settings->class)));
    json_add_number(out, "weight", tenant->settings->weight);
    json_add_number(out, "in_flight", (double)tenant_lock_quota(tenant)->open_requests);
    write_quotas(tenant, out);

    buffer_append_text(out, ",\"models\":[");
    for (const struct model_usage *usage = tenant->usage; usage; usage = usage->next) {
        buffer_append_text(out, usage == tenant->usage ? "{" : ",{");
        json_add_text(out, "model", slice_of(usage->model));
        for (enum tally tally = 0; tally < TALLY_COUNT; tally++)
            json_add_number(out, tallies[tally].member, (double)usage->counts[tally]);
        buffer_append_byte(out, '}');
    }
    tenant_unlock(tenant);
    buffer_append_text(out, "]}");
}

void tenants_write_status(const struct tenant_list *list, struct buffer *out)
{
    struct ranked *ranking = calloc(list->count + 1, sizeof *ranking);
    size_t count = ranking ? list->count : 0;
    out->failed |= list->has_failed || !ranking;
    for (size_t i = 0; i < count; i++)
        ranking[i] = rank(list->items[i]);
    if (ranking)
        qsort(ranking, count, sizeof *ranking, compare_ranked);

    json_add_number(out, "tenant_count", (double)count);
    buffer_append_text(out, ",\"tenants\":[");
    for (size_t i = 0; i < MIN(count, TENANTS_SHOWN_MAX); i++) {
        buffer_append_text(out, i > 0 ? "," : "");
        write_tenant(ranking[i].tenant, out);
    }
    buffer_append_byte(out, ']');
    free(ranking);
}
