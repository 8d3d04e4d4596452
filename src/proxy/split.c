/*
 * A request in a split fleet. The request's own leg is the decode leg, and this adds the other.
 *
 *     in turn     place prefill -> send -> reply -> place decode -> send -> relay
 *     paired      place both -> send prefill -> reply -> send decode -> relay
 *     together    place both -> send both -> prefill reply -> relay
 *
 * Legs are paired when the prefill engine has to be told of the decode engine. Paired legs stand
 * or fall together; otherwise a finished prefill serves whichever decode engine is tried next.
 */
#include "proxy/split.h"

#include "api/merge.h"
#include "proxy/steps.h"

#include <inttypes.h>
#include <stdlib.h>

struct split {
    struct leg prefill;
    struct transfer transfer; /* Holds a reference to the prefill engine. */
    struct held_reply *prefill_reply;
    bool paired;
    bool together;
    char wire_id[640];
};

static void forget_prefill(struct split *split)
{
    leg_end_attempt(&split->prefill, VERDICT_NONE);
    held_reply_destroy(held_reply_take(&split->prefill_reply));
    if (split->transfer.prefill)
        engine_release(split->transfer.prefill->engine);
    split->transfer = (struct transfer){0};
}

void split_free(struct request *request)
{
    struct split *split = request->routing.split;
    if (!split)
        return;
    forget_prefill(split);
    splice_free(&split->prefill.body);
    buffer_free(&split->prefill.failed);
    free(split);
    request->routing.split = NULL;
}

struct leg *split_open_prefill(const struct request *request)
{
    struct split *split = request->routing.split;
    return split && split->prefill.attempt.call ? &split->prefill : NULL;
}

void split_unwind(struct leg *leg)
{
    struct split *split = leg->request->routing.split;
    if (split && (split->paired || leg == &split->prefill)) {
        forget_prefill(split);
        leg_end_attempt(&leg->request->leg, VERDICT_NONE);
    }
}

/* Registered engines find each other by the addresses in the request's id. */
static void name_transfer(struct request *request)
{
    struct split *split = request->routing.split;
    struct transfer *transfer = &split->transfer;
    transfer->nonce[0] = random_next(&request->proxy->random);
    transfer->nonce[1] = random_next(&request->proxy->random);
    transfer->request_id = request->id.text;
    if (!request->proxy->router->options->registration_address)
        return;

    struct kv_peer prefill = fleet_read_peer(transfer->prefill);
    struct kv_peer decode = fleet_read_peer(transfer->decode);
    snprintf(split->wire_id, sizeof split->wire_id,
             "___prefill_addr_%s___decode_addr_%s_%016" PRIx64 "%016" PRIx64,
             prefill.address[0] ? prefill.address : transfer->prefill->engine->url.authority,
             decode.address[0] ? decode.address : transfer->decode->engine->url.authority,
             transfer->nonce[0], transfer->nonce[1]);
    transfer->request_id = split->wire_id;
}

enum placement_result split_place_decode(struct request *request, const struct pool *pool)
{
    struct placement_request wanted = leg_wants(&request->leg, pool);
    wanted.prefilled = true;

    enum placement_result result = leg_place(&request->leg, &wanted);
    request->routing.split->transfer.decode = request->leg.lease.target;
    return result;
}

/* One ordinary leg, on which the decode engine does the prefill as well. */
static enum placement_result place_alone(struct request *request,
                                         const struct placement_request *wanted)
{
    enum placement_result result = leg_place(&request->leg, wanted);
    if (result == PLACEMENT_MADE)
        split_free(request);
    return result;
}

static bool place_direct(struct request *request, struct placement_request wanted)
{
    const struct options *options = request->proxy->router->options;
    wanted.uncached_tokens_max = &options->direct_tokens_max;
    return options->may_skip_prefill && place_alone(request, &wanted) == PLACEMENT_MADE;
}

static enum placement_result place_fallback(struct request *request,
                                            const struct placement_request *wanted)
{
    enum placement_result result = place_alone(request, wanted);
    if (result == PLACEMENT_MADE && !wanted->is_retry)
        request->leg.lease.decision.kind = DECISION_FALLBACK;
    return result;
}

/* A prefill that no engine could decode would only hold blocks until they time out. */
static enum placement_result foresee_decode(struct request *request,
                                            struct placement_request wanted)
{
    enum placement_result result = PLACEMENT_MADE;
    if (!placement_has_candidate(&wanted))
        result = PLACEMENT_NO_CANDIDATE;

    /* Having found that its legs are paired, a waiting request takes no lease that it must drop. */
    else if (request->routing.split->paired &&
             !placement_has_room(request->proxy->router->placement, &wanted))
        result = PLACEMENT_FULL;

    /* So that its record says who was left out. */
    wanted.prefilled = wanted.is_dry_run = true;
    if (result != PLACEMENT_MADE)
        leg_place(&request->leg, &wanted);
    return result;
}

/* Prefill engines may be idle while decode engines are full, as when replies are long. */
static bool waits_for_decode(struct request *request, struct placement_request wanted)
{
    struct lease unused = {0};
    wanted.prefilled = wanted.is_dry_run = true;
    return wanted.hold &&
           scheduler_place(&request->proxy->router->scheduler, &request->ticket,
                           &request->proxy->placer, &wanted, &unused) == PLACEMENT_HELD;
}

static bool has_two_legs(const struct request *request)
{
    /* Only the decode engine holds the object, so no other can prefill its follow-up. */
    return request->endpoint->output_limit != LIMIT_NONE && !request->routing.pin.is_follow_up &&
           request->input.inspection.outline.inside && slice_is(request->input.http.method, "POST");
}

static bool create_split(struct request *request)
{
    if (request->routing.split)
        return true;
    request->routing.split = calloc(1, sizeof *request->routing.split);
    if (!request->routing.split)
        return false;
    request->routing.split->prefill = (struct leg){
        .request = request,
        .role = ROLE_PREFILL,
        .policy = policy_select(&request->proxy->router->policies, request->input.inspection.model,
                                STAGE_PREFILL),
    };
    return true;
}

enum placement_result split_place(struct request *request, const struct pool *pool, enum role *role)
{
    if (request->routing.split && request->routing.split->prefill_reply)
        return split_place_decode(request, pool);

    struct placement_request decode = leg_wants(&request->leg, pool);
    if (!has_two_legs(request))
        return place_alone(request, &decode);
    if (place_direct(request, decode))
        return PLACEMENT_MADE;

    enum placement_result result =
        create_split(request) ? foresee_decode(request, decode) : PLACEMENT_NO_MEMORY;
    if (result != PLACEMENT_MADE)
        return result;
    if (waits_for_decode(request, decode)) {
        *role = ROLE_PREFILL;
        return PLACEMENT_HELD;
    }

    struct placement_request prefill = leg_wants(&request->routing.split->prefill, pool);
    prefill.needs_engine_id = request->routing.connector->needs_engine_id;
    result = leg_place(&request->routing.split->prefill, &prefill);
    if (result == PLACEMENT_NO_CANDIDATE && request->proxy->router->options->decode_fallback)
        return place_fallback(request, &decode);
    *role = ROLE_PREFILL;
    return result;
}

enum placement_result split_pair(struct request *request, const struct pool *pool)
{
    const struct connector *connector = request->routing.connector;
    struct split *split = request->routing.split;
    struct transfer *transfer = &split->transfer;

    *transfer = (struct transfer){request->endpoint, &request->input.inspection.outline,
                                  .prefill = split->prefill.lease.target};
    engine_retain(transfer->prefill->engine);
    split->together = connector->runs_together && connector->runs_together(transfer);
    split->paired = split->together || request_options(request)->registration_address;

    enum placement_result result =
        split->paired ? split_place_decode(request, pool) : PLACEMENT_MADE;
    if (result != PLACEMENT_MADE)
        forget_prefill(split);
    return result;
}

enum step split_send(struct request *request)
{
    const struct connector *connector = request->routing.connector;
    struct split *split = request->routing.split;
    if (!split->prefill_reply) {
        struct edits edits = {0};
        name_transfer(request);
        connector->write_prefill(&split->transfer, &edits);
        enum step step = leg_send(&split->prefill, &edits, split->transfer.request_id);
        if (step == STEP_FAIL || !split->together)
            return step;
    }

    struct edits edits = {0};
    connector->write_decode(&split->transfer, &edits);
    return leg_send(&request->leg, &edits, split->transfer.request_id);
}

static bool asks_for_logprobs(const struct outline *body)
{
    static const char *const names[] = {"logprobs", "prompt_logprobs", "echo", "return_logprob"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct slice value = outline_get(body, names[i]);
        if (value.data && !slice_is(value, "null") && !slice_is(value, "false"))
            return true;
    }
    return false;
}

static void replace_body(struct held_reply *reply, struct buffer *body)
{
    buffer_free(&reply->body);
    reply->body = *body;
    reply->head.length = (int64_t)body->length;
    *body = (struct buffer){0};
}

static void merge_whole(struct request *request, struct held_reply *reply)
{
    struct buffer merged = {0};
    if (asks_for_logprobs(&request->input.inspection.outline)) {
        merge_logprobs(buffer_slice(&request->routing.split->prefill_reply->body),
                       buffer_slice(&reply->body), &merged);
        replace_body(reply, &merged);
    }
    if (!reply->body.failed && merge_usage(buffer_slice(&reply->body), &request->reply.usage,
                                           &request->reply.prefill_usage, &merged))
        replace_body(reply, &merged);
}

/* A plain reply is held until it is whole, to be merged. Any other waits only for the prefill. */
static enum step offer_decode_reply(struct request *request)
{
    struct attempt *attempt = &request->leg.attempt;
    struct held_reply *reply = attempt->held;
    if (!attempt->has_output)
        return STEP_WAIT;

    struct slice type = http_head_find(&reply->head, "content-type");
    bool is_plain = http_is_media_type(type, "application/json");
    bool is_prefilled = request->routing.split->prefill_reply != NULL;
    if (attempt->call && !is_plain)
        http_call_pause(attempt->call, !is_prefilled);
    if (!is_prefilled || (is_plain && !reply->whole))
        return STEP_WAIT;

    if (is_plain)
        merge_whole(request, reply);
    return reply->body.failed ? request_out_of_memory(request)
                              : relay_offer(request, held_reply_take(&attempt->held));
}

static enum step finish_prefill(struct request *request)
{
    struct split *split = request->routing.split;
    const struct connector *connector = request->routing.connector;
    struct usage_reader reader = {.reads_events = split->prefill.attempt.is_events};
    split->prefill_reply = held_reply_take(&split->prefill.attempt.held);

    struct slice reply = buffer_slice(&split->prefill_reply->body);
    usage_read(&reader, reply);
    request->reply.prefill_usage = reader.usage;
    readers_correct_cache(&split->prefill, &reader.usage, true);
    usage_reader_free(&reader);
    leg_end_attempt(&split->prefill, VERDICT_SUCCESS);

    struct slice parameters = text_member(reply, TRANSFER_PARAMETERS);
    json_done();
    if (slice_starts_with(parameters, "{"))
        split->transfer.parameters = parameters;
    if (connector->learn)
        connector->learn(&split->transfer);

    /* What failed the prefill leg earlier is no account of what may befall the decode leg. */
    held_reply_destroy(held_reply_take(&request->routing.setback.refusal));
    request->routing.setback.failure = CALL_FAILURE_NONE;
    return split->together ? offer_decode_reply(request) : STEP_GO_ON;
}

enum step split_received(struct leg *leg)
{
    if (leg->role == ROLE_DECODE)
        return offer_decode_reply(leg->request);
    return leg->attempt.held->whole ? finish_prefill(leg->request) : STEP_WAIT;
}
