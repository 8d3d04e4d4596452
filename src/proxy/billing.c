/* The reserve step, and what a tenant is charged when its request ends. */
#include "proxy/steps.h"

#include "base/clock.h"

#include <inttypes.h>

enum {
    /* What is reserved for a reply whose request sets no limit, and the most for any reply. */
    USUAL_OUTPUT_TOKENS = 256,
    RESERVED_OUTPUT_TOKENS_MAX = 16384,
};

/* About the time that a nearby store takes to answer. */
static const double doubt_pause_s = 0.002;

/* A job's line waits for its quota, and looks this often, since other requests give some back. */
static const double batch_pause_s = 0.1;

static struct reservation estimate(const struct request *request)
{
    const struct inspection *inspection = &request->input.inspection;
    const struct endpoint *endpoint = request->endpoint;
    double arrived_unix_s = clock_unix_s() - (clock_now_s() - request->arrived_s);
    if (endpoint->kind != ROUTE_INFERENCE)
        return (struct reservation){.arrived_unix_s = arrived_unix_s, .runs_no_model = true};

    uint32_t usual = endpoint->output_limit != LIMIT_NONE ? USUAL_OUTPUT_TOKENS : 0;
    uint32_t stated = inspection->output_tokens_max;
    return (struct reservation){
        routing_key_tokens(&inspection->key, inspection->key.count,
                           request->model->tokens_per_byte),
        stated > 0 ? MIN(stated, RESERVED_OUTPUT_TOKENS_MAX) : usual,
        arrived_unix_s,
        request->ticket.hold.is_batch,
    };
}

enum step step_reserve(struct request *request)
{
    struct tenant *tenant = request->tenant;
    struct bill *bill = &request->bill;
    if (!tenant || bill->is_open)
        return STEP_GO_ON;

    struct quota_refusal refusal;
    bill->reservation = estimate(request);
    enum admission admission =
        account_reserve(request->proxy->router->tenants, tenant, &bill->reservation, &refusal);
    if (admission == ADMISSION_IN_DOUBT)
        return wait_for_alarm(request, doubt_pause_s);
    bill->is_open = admission == ADMISSION_GRANTED;
    if (bill->is_open)
        return STEP_GO_ON;
    if (bill->reservation.is_batch)
        return wait_for_alarm(request, MIN(refusal.retry_after_s, batch_pause_s));

    request->ticket.retry_after_s = refusal.retry_after_s;
    return request_fail(request, OUTCOME_THROTTLED,
                        "the tenant %s has reached its limit of %" PRId64 " (%s)", tenant->name,
                        tenant->settings->limits.of[refusal.limit], limit_name(refusal.limit));
}

/* A refusal is free, and so is an engine's failure before its reply. Leaving early is not. */
static bool was_worked_on(const struct request *request)
{
    const struct reply *reply = &request->reply;
    bool has_paid_by_turn = reply->status == 101;
    if (request->endpoint->kind != ROUTE_INFERENCE || has_paid_by_turn)
        return false;
    if (reply->status == 0)
        return request->outcome == OUTCOME_CLIENT_LEFT && request->bill.was_sent;
    return reply->status < 300 && (reply->error_status == 0 || request->observed.outputs > 0);
}

static struct charge find_charge(const struct request *request)
{
    const struct reply *reply = &request->reply;
    const struct usage *usage = &reply->usage.usage;
    struct charge charge = {usage->prompt_tokens, usage->cached_tokens, usage->output_tokens};
    bool is_whole = request->outcome == OUTCOME_SUCCESS;
    if (usage->reported && is_whole)
        return charge;

    /* A stream has about one event for each token. Of any other reply only its limit is known. */
    const struct reservation *reservation = &request->bill.reservation;
    uint32_t seen =
        is_whole && !reply->events ? reservation->output_tokens : request->observed.outputs;
    charge.prompt_tokens = usage->reported ? usage->prompt_tokens : reservation->prompt_tokens;
    charge.output_tokens = MAX(usage->output_tokens, seen);
    charge.is_estimate = true;
    return charge;
}

/* A request has no model while it is on its way to a fallback. */
static const char *charged_model(const struct request *request)
{
    if (request->observed.provided_model)
        return request->observed.provided_model;
    return request->model ? request->model->name : "unknown";
}

static void add_to_bill(struct bill *bill, struct charge charge)
{
    bill->charge.prompt_tokens += charge.prompt_tokens;
    bill->charge.cached_tokens += charge.cached_tokens;
    bill->charge.output_tokens += charge.output_tokens;
    bill->charge.is_estimate |= charge.is_estimate;
}

void billing_charge_turn(struct request *request, const struct usage *usage)
{
    struct router *router = request->proxy->router;
    struct charge charge = {usage->prompt_tokens, usage->cached_tokens, usage->output_tokens};
    add_to_bill(&request->bill, charge);
    account_charge(router->tenants, request->tenant, charged_model(request), charge);
}

void billing_settle(struct request *request)
{
    struct router *router = request->proxy->router;
    struct bill *bill = &request->bill;
    if (!bill->is_open)
        return;

    struct charge charge = was_worked_on(request) ? find_charge(request) : (struct charge){0};
    add_to_bill(bill, charge);
    account_settle(router->tenants, request->tenant, &bill->reservation, charged_model(request),
                   charge);

    /* Otherwise a tenant could keep its place in the line by hanging up before the usage. */
    if (charge.is_estimate && !request->reply.usage.usage.reported && !request->provider)
        scheduler_charge_output(&router->scheduler, &request->ticket, request->model,
                                charge.output_tokens);
}
