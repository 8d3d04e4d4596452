#include "proxy/observe/record.h"

#include "http/headers.h"

#include <stdlib.h>

static struct slice keep(char *storage, struct slice text)
{
    if (text.length > 0)
        memcpy(storage, text.data, text.length);
    return (struct slice){storage, text.length};
}

struct record *record_create(struct slice id, struct slice model, struct slice tenant)
{
    struct record *record = malloc(sizeof *record + id.length + model.length + tenant.length);
    if (!record)
        return NULL;
    *record = (struct record){0};
    record->id = keep(record->text, id);
    record->model = keep(record->text + id.length, model);
    record->tenant = keep(record->text + id.length + model.length, tenant);
    list_init(&record->attempts);
    return record;
}

struct attempt_record *attempt_record_create(const struct explanation *explanation, enum role role)
{
    struct slice names[WEIGHED_MAX + LEFT_OUT_MAX];
    size_t count = 0;
    for (size_t i = 0; i < explanation->weighed_count; i++)
        names[count++] = slice_of(explanation->weighed[i].target->name);
    for (size_t i = 0; i < explanation->left_out_count; i++)
        names[count++] = slice_of(explanation->left_out[i].target->name);

    size_t bytes = 1;
    for (size_t i = 0; i < count; i++)
        bytes += names[i].length + 1;
    struct attempt_record *attempt = malloc(sizeof *attempt + bytes);
    if (!attempt)
        return NULL;

    *attempt = (struct attempt_record){.role = role, .explanation = *explanation};
    for (size_t i = 0; i < WEIGHED_MAX; i++)
        attempt->explanation.weighed[i].target = NULL;
    for (size_t i = 0; i < LEFT_OUT_MAX; i++)
        attempt->explanation.left_out[i].target = NULL;

    char *next = attempt->names;
    for (size_t i = 0; i < count; i++)
        next = mempcpy(next, names[i].data, names[i].length + 1);
    *next = '\0';
    return attempt;
}

void record_destroy(struct record *record)
{
    LIST_EACH (link, &record->attempts)
        free(CONTAINER_OF(link, struct attempt_record, link));
    free(record->model_route);
    free(record);
}

const struct attempt_record *record_last_sent(const struct record *record, enum role role)
{
    const struct list *head = &record->attempts;
    for (struct list *link = head->previous; link != head; link = link->previous) {
        const struct attempt_record *attempt = CONTAINER_OF(link, struct attempt_record, link);
        if (attempt->was_sent && attempt->role == role)
            return attempt;
    }
    return NULL;
}

const struct attempt_record *record_main_attempt(const struct record *record)
{
    static const enum role order[] = {ROLE_WHOLE, ROLE_DECODE, ROLE_PREFILL};
    const struct attempt_record *attempt = NULL;
    for (size_t i = 0; i < COUNT_OF(order) && !attempt && !record->provider; i++)
        attempt = record_last_sent(record, order[i]);
    return attempt;
}

struct waits record_waits(const struct record *record, double age_s)
{
    struct waits waits = record->waits;
    if (awaited_is_hold(record->awaited))
        waits.held_s += age_s - record->waiting_since_s;
    else if (record->awaited != AWAITED_NOTHING)
        waits.queued_s += age_s - record->waiting_since_s;
    return waits;
}

void record_write_headers(const struct record *record, struct buffer *headers)
{
    const struct attempt_record *attempt = record_main_attempt(record);
    const struct attempt_record *prefill = record_last_sent(record, ROLE_PREFILL);
    if (!attempt)
        return;

    struct decision decision = attempt->explanation.decision;
    buffer_printf(headers,
                  "x-kvroute-engine: %s\r\nx-kvroute-algorithm: %s\r\n"
                  "x-kvroute-decision: %s\r\nx-kvroute-reason: %s\r\n",
                  attempt->names, algorithm_name(decision.algorithm),
                  decision_kind_name(decision.kind), reason_name(decision.reason));
    if (prefill)
        http_write_header(headers, "x-kvroute-prefill-engine", slice_of(prefill->names));
    if (record->reuse.prompt_tokens > 0)
        http_write_number_header(headers, "x-kvroute-predicted-cached-tokens",
                                 record->reuse.cached_tokens);
}
