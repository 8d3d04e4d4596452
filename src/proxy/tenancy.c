/* What a request may do, and how it is treated, because it is a tenant's. */
#include "proxy/steps.h"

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
