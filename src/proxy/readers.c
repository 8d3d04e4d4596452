/*
 * What the router learns from a reply as it passes, and the edits that it makes. Each reader is
 * switched on only for the replies that need it, so audio or a compressed body costs a single test.
 */
#include "proxy/steps.h"

#include "api/errors.h"
#include "api/merge.h"
#include "api/objects.h"
#include "base/clock.h"
#include "placement/correction.h"
#include "proxy/continuation/continuation.h"

/* In the order in which they see each piece. */
enum reader {
    READER_MERGE,
    READER_JOIN,
    READER_TRANSCRIPT,
    READER_USAGE,
    READER_EVENTS,
    READER_BYTES,
    READER_HOLDER,
    READER_HIDE_USAGE,
    READER_SEAL,
    READER_COUNT,
};

/* Puts the prefill's count of cached tokens into a decode engine's stream. */
static void merge_prefill(struct request *request, struct slice text)
{
    struct reply *reply = &request->reply;
    if (!request->leg.attempt.framer.mid_event && may_hold_usage(text) &&
        merge_usage(text, &reply->usage, &reply->prefill_usage, &reply->edited))
        reply->piece.text = buffer_slice(&reply->edited);
}

static bool is_fragment(const struct request *request)
{
    return request->reply.mid_event || request->leg.attempt.framer.mid_event;
}

static void read_usage(struct request *request, struct slice text)
{
    if (!request->reply.events || is_fragment(request) || may_hold_usage(text))
        usage_read(&request->reply.usage, text);
}

static void note_output(struct request *request, uint32_t count)
{
    struct lease *lease = &request->leg.lease;
    if (request->leg.attempt.call)
        http_call_progress(request->leg.attempt.call);
    if (!lease->target)
        return;

    if (!lease->prefilling) {
        lease_progressed(lease, loop_now_s(request->proxy->loop));
        if (lease->is_timed && request->reply.events)
            lease_decoded(lease, count, clock_now_s());
        return;
    }

    double now_s = clock_now_s();
    if (request->reply.events) {
        lease->first_token_s = now_s;
        if (!request->reply.join)
            observe_first_token(request, now_s);
    }
    lease->has_doubtful_size |= !endpoint_knows_prompt(request->endpoint);
    lease_prefilled(lease, now_s);
    if (request->reply.events)
        scheduler_note_room(&request->proxy->router->scheduler);
}

static void read_events(struct request *request, struct slice text)
{
    struct reply *reply = &request->reply;
    struct attempt *attempt = &request->leg.attempt;

    /* The rest of a very long event has no field names to go by. */
    bool has_fragment = is_fragment(request);
    if (reply->mid_event)
        event_take(&text, &(struct event){0});
    reply->mid_event = attempt->framer.mid_event;

    struct event_summary summary = events_summarise(text);
    observe_outputs(request, summary.outputs);
    request->leg.lease.output_events += summary.outputs;
    reply->said_done |= summary.has_closing;
    if (summary.outputs > 0 || summary.has_closing || has_fragment)
        note_output(request, summary.outputs);
    if (!summary.error.data || reply->error_status != 0)
        return;

    reply->error_status = api_read_error(summary.error).status;
    if (attempt->has_output) {
        attempt->error_status = reply->error_status;
        observe_failure(&request->leg, CALL_FAILURE_ERROR_EVENT, "its stream had an error event");
        if (reply->obstacle && verdict_of_status(reply->error_status) != VERDICT_REFUSED)
            move_forgo(request, MOVE_BROKEN, reply->obstacle);
    }
}

static void read_bytes(struct request *request, struct slice text)
{
    if (text.length > 0)
        note_output(request, 1);
}

/* The first id is that of the object that was created. Later ids are those of its parts. */
static void read_holder(struct request *request, struct slice text)
{
    if (text.length == 0 || !memchr(text.data, '{', text.length))
        return;
    request->reply.readers &= ~(1U << READER_HOLDER);
    pin_note_holder(request, text);
}

void readers_choose(struct request *request, const struct http_head *head)
{
    struct reply *reply = &request->reply;
    bool is_json = reply->events ||
                   (http_is_media_type(http_head_find(head, "content-type"), "application/json") &&
                    !http_head_find(head, "content-encoding").data);
    bool is_live = request->leg.lease.target != NULL;

    /* Such a reply does not show that its prefill, or any prefill ahead of it, has ended. */
    bool is_early = request->endpoint->answers_early || request->input.inspection.is_background;
    const bool is_needed[READER_COUNT] = {
        [READER_MERGE] = reply->events && request->routing.split,
        [READER_JOIN] = reply->join != NULL,
        [READER_TRANSCRIPT] = reply->events,
        [READER_USAGE] = is_json,
        [READER_EVENTS] = reply->events,
        [READER_BYTES] = !reply->events && !is_early,
        [READER_HOLDER] = is_json && (is_live || request->provider) && !reply->join &&
                          head->status / 100 == 2 &&
                          object_types[request->endpoint->creates].reply_member,
        [READER_HIDE_USAGE] = reply->events && request->bill.hides_usage,
        [READER_SEAL] =
            is_json && request->tenant && head->status / 100 == 2 && ownership_must_seal(request),
    };
    reply->readers = 0;
    for (enum reader reader = 0; reader < READER_COUNT; reader++)
        reply->readers |= (unsigned)is_needed[reader] << reader;
    if (reply->events && !reply->join)
        reply->usage = (struct usage_reader){endpoint_decoder(request->endpoint)->envelope, true};
}

void readers_replace_piece(struct request *request, struct buffer text)
{
    struct reply *reply = &request->reply;
    text.failed |= reply->edited.failed;
    buffer_free(&reply->edited);
    reply->edited = text;
    reply->piece.text = buffer_slice(&reply->edited);
}

void readers_read(struct request *request)
{
    static void (*const readers[READER_COUNT])(struct request *, struct slice) = {
        merge_prefill, move_rewrite, continuation_read,  read_usage,          read_events,
        read_bytes,    read_holder,  tenancy_hide_usage, ownership_seal_reply};
    for (enum reader reader = 0; reader < READER_COUNT; reader++) {
        if (request->reply.readers >> reader & 1)
            readers[reader](request, request->reply.piece.text);
    }
}

/* SGLang and older vLLM leave out a count of zero, which would hide every complete miss. */
static void infer_nothing_cached(struct usage *usage, struct engine *engine, unsigned route_bit)
{
    if (engine->counts_cached & route_bit)
        usage->cached_reported = true;
    else if (usage->cached_reported)
        engine->counts_cached |= route_bit;
}

void readers_correct_cache(const struct leg *leg, struct usage *usage, bool is_whole)
{
    if (!usage->reported)
        return;
    if (is_whole)
        infer_nothing_cached(usage, leg->lease.target->engine, leg->request->endpoint->render_bit);
    correct_cache_size(&leg->lease, usage->prompt_tokens,
                       usage->cached_reported ? &usage->cached_tokens : NULL);
}

void readers_finish(struct request *request, bool is_whole)
{
    struct usage *usage = &request->reply.usage.usage;
    struct lease *lease = &request->leg.lease;

    /* The usage in a stored response, or in a derendered reply, is that of an earlier request. */
    if (!usage->reported || !lease->target || request->endpoint->kind != ROUTE_INFERENCE)
        return;

    /* A continued reply has the usage of the whole, which says little of its last engine. */
    if (!request->reply.join) {
        readers_correct_cache(&request->leg, usage, is_whole);
        lease->output_tokens = usage->output_tokens;
        model_learn(request->model, request->text_bytes, usage->prompt_tokens);
    }
    observe_usage(request);
    scheduler_charge_output(&request->proxy->router->scheduler, &request->ticket, request->model,
                            usage->output_tokens);
}
