/* What a request may do, and how it is treated, because it is a tenant's. */
#include "proxy/steps.h"

#include "tenants/marks.h"

enum step tenancy_check_model(struct request *request, struct slice meant)
{
    const struct tenant *tenant = request->tenant;
    const struct inspection *inspection = &request->input.inspection;
    if (!tenant || !tenant->settings->has_model_list)
        return STEP_GO_ON;

    /* An engine would answer with whichever model it has. */
    if (meant.length == 0 && request->endpoint->kind == ROUTE_INFERENCE)
        return request_fail(request, OUTCOME_FORBIDDEN,
                            "the tenant %s may use only some models, so set 'model'", tenant->name);

    struct slice refused = inspection->model;
    if (meant.length == 0 || tenant_may_use(tenant, refused) || tenant_may_use(tenant, meant))
        refused = inspection->adapter;
    if (refused.length == 0 || tenant_may_use(tenant, refused))
        return STEP_GO_ON;
    return request_fail(request, OUTCOME_FORBIDDEN, "the tenant %s may not use the model '%.*s'",
                        tenant->name, SLICE_PRINT(slice_first(refused, QUOTED_MODEL_BYTES_MAX)));
}

void tenancy_fill_ticket(struct request *request)
{
    struct ticket *ticket = &request->ticket;
    if (!request->tenant || ticket->share)
        return;
    ticket->share = &request->tenant->share;
    ticket->hold.is_shared = true;
    ticket->hold.is_background |= request->tenant->settings->class == CLASS_BACKGROUND;
    ticket->hold.objectives = request->tenant->settings->objectives;
}

/* SGLang takes a list of salts, for a batch of prompts. */
static bool has_routers_salt(const struct inspection *inspection, struct slice list)
{
    if (!list.data)
        return slice_starts_with(inspection->salt, SALT_PREFIX);

    struct json root;
    struct json item;
    struct buffer storage = {0};
    bool found = json_parse(list, &root, NULL) != JSON_OK;
    for (struct json_cursor at = json_items(root); !found && json_next_item(&at, &item);)
        found = slice_starts_with(json_string(item, &storage), SALT_PREFIX);
    buffer_free(&storage);
    return found;
}

/* A client that copies an isolated tenant's salt gets one of its own, so salts need no secret. */
static bool salt_prompt(struct request *request)
{
    struct inspection *inspection = &request->input.inspection;
    const struct tenant *tenant = request->tenant;
    struct slice list = inspection->salt_list;
    if (!(tenant && tenant->settings->isolates_cache) && !has_routers_salt(inspection, list))
        return true;

    struct buffer *salt = &request->input.salt;
    salt_make(tenant ? tenant->name : "", list.data ? list : inspection->salt, salt);
    inspection->salt = buffer_slice(salt);
    inspection->key.salt = hash_bytes(inspection->salt, inspection->key.salt);
    return !salt->failed;
}

enum step tenancy_prepare(struct request *request)
{
    buffer_clear(&request->input.salt);
    if (!request->tenant && !tenants_are_on(request->proxy->router->tenants))
        return STEP_GO_ON;

    /* An engine may ignore the header and read the body, of which nothing has been checked. */
    if (request->input.is_unreadable)
        return request_fail(
            request, OUTCOME_UNSUPPORTED,
            "with tenants, a body must have a Content-Encoding that the router reads");
    if (request->endpoint->ignores_salt && request->tenant &&
        request->tenant->settings->isolates_cache)
        return request_fail(request, OUTCOME_FORBIDDEN,
                            "the tenant %s has isolate_cache, and engines take no cache_salt on %s",
                            request->tenant->name, request->endpoint->route);
    if (request->endpoint->kind == ROUTE_INFERENCE && !salt_prompt(request))
        return request_out_of_memory(request);
    return ownership_check(request);
}

/* The engine orders all tenants' requests together, so it hears the class and not the client. */
int64_t tenancy_engine_priority(const struct request *request)
{
    if (!request->tenant)
        return request->input.inspection.key.priority;
    return request->ticket.hold.is_batch ? CLASS_BACKGROUND : request->tenant->settings->class;
}

static void ask_for_usage(struct request *request, struct edits *edits)
{
    struct slice options = outline_get(&request->input.inspection.outline, "stream_options");
    bool is_object = slice_starts_with(options, "{");
    if (is_object ? slice_is(text_member(options, "include_usage"), "true")
                  : options.data && !slice_is(options, "null"))
        return;

    /* The second would take effect along with the first. */
    struct edits inner = {0};
    edits_set(&inner, "include_usage", SLICE("true"));
    edits_remove(&inner, "continuous_usage_stats");
    edits_write(&inner, is_object ? options : SLICE("{}"), edits_compose(edits, "stream_options"));
    request->bill.hides_usage = true;
}

void tenancy_edit_body(const struct leg *leg, struct edits *edits)
{
    struct request *request = leg->request;
    const struct inspection *inspection = &request->input.inspection;
    request->bill.was_sent = true;
    if (!inspection->outline.inside)
        return;
    if (request->input.salt.length > 0 && !request->provider)
        json_write_string(edits_compose(edits, "cache_salt"), inspection->salt);
    if (!request->tenant)
        return;

    ownership_edit_body(request, edits);
    if (inspection->streamed && request->endpoint->decoder == &decoder_completions &&
        leg == &request->leg)
        ask_for_usage(request, edits);
}

static bool is_usage_alone(struct slice data)
{
    struct json root;
    struct json choice;
    if (!may_hold_usage(data) || json_parse(data, &root, NULL) != JSON_OK)
        return false;
    struct json_cursor choices = json_items(json_get(root, "choices"));
    return json_is_set(json_get(root, "usage")) && !json_next_item(&choices, &choice) &&
           !json_is_set(json_get(root, "error"));
}

void tenancy_hide_usage(struct request *request, struct slice events)
{
    if (!may_hold_usage(events) || request->leg.attempt.framer.mid_event)
        return;
    struct buffer kept = {0};
    for (struct event event; event_take(&events, &event);) {
        if (!is_usage_alone(event.data))
            buffer_append(&kept, event.text);
    }
    readers_replace_piece(request, kept);
}
