/*
 * This file stands where proxy/ does in a live router, and tells placement no more than that could:
 * a prompt's blocks, and the tokens of a reply as they come.
 */
#include "sim/replay/run.h"

#include "placement/correction.h"
#include "placement/feed.h"

#include <math.h>
#include <stdlib.h>

static void finish(struct replayed_request *replayed, enum fate fate)
{
    struct run *run = replayed->run;
    double now_s = run->events.now_s;
    replayed->result.fate = fate;
    if (replayed->job.prompt_tokens == 0) {
        replayed->result.held_s = now_s - replayed->result.arrived_s;
        clients_hear_sent(replayed);
    }

    lease_return(&replayed->lease, fate == FATE_SERVED ? VERDICT_SUCCESS : VERDICT_NONE, now_s);
    scheduler_end(&run->scheduler, &replayed->ticket, now_s);
    scheduler_note_room(&run->scheduler);
    if (run->gate)
        session_gate_end(run->gate, replayed);
    event_queue_remove(&run->events, &replayed->next_try);
    clients_hear_end(replayed);
}

void replay_abandon(struct replayed_request *replayed)
{
    struct run *run = replayed->run;
    double now_s = run->events.now_s;
    lease_table_note_departure(&run->placer.placement->lease_table, run->view->everyone.model,
                               &replayed->lease, now_s - replayed->result.arrived_s, now_s);
    if (replayed->job.prompt_tokens > 0)
        sim_engine_cancel(run->nodes[replayed->result.engine].engine, &replayed->job);
    finish(replayed, FATE_ABANDONED);
}

void replay_token_made(struct sim_job *job, bool last)
{
    struct replayed_request *replayed = CONTAINER_OF(job, struct replayed_request, job);
    struct run *run = replayed->run;
    struct request_result *result = &replayed->result;
    double now_s = run->events.now_s;

    if (job->generated_tokens == 1) {
        result->ttft_s = now_s - result->arrived_s;
        result->cached_tokens = job->cached_tokens;
        if (replayed->streamed) {
            replayed->lease.first_token_s = now_s;
            lease_prefilled(&replayed->lease, now_s);
            scheduler_note_room(&run->scheduler);
        }
        if (run->has_feed)
            feed_heard(run->placer.placement, run->nodes[result->engine].target, true, now_s);
    } else if (replayed->lease.is_timed) {
        lease_decoded(&replayed->lease, 1, now_s);
    }
    if (!last)
        return;
    if (job->output_tokens > 1)
        result->tpot_s = (now_s - result->arrived_s - result->ttft_s) / (job->output_tokens - 1);
    lease_prefilled(&replayed->lease, now_s); /* All that an unstreamed reply shows. */
    replayed->lease.output_tokens = job->output_tokens;
    if (replayed->lease.target)
        correct_cache_size(&replayed->lease, job->prompt_tokens, &job->cached_tokens);
    scheduler_charge_output(&run->scheduler, &replayed->ticket, run->view->everyone.model,
                            job->output_tokens);
    finish(replayed, FATE_SERVED);
}

static struct routing_key make_key(const struct replayed_request *replayed)
{
    struct run *run = replayed->run;
    const struct trace_request *request = replayed->result.request;
    buffer_clear(&run->blocks);
    for (uint32_t i = 0; i < request->block_count; i++) {
        uint32_t tokens =
            MIN((i + 1) * run->experiment->trace->block_tokens, request->prompt_tokens);
        struct key_block block = {
            .hash = replayed->hashes[i],
            .fixed_tokens = (uint32_t)ceil(tokens * run->experiment->token_error),
        };
        BUFFER_PUSH(&run->blocks, block);
    }
    run->failed |= run->blocks.failed;
    uint32_t count = (uint32_t)(run->blocks.length / sizeof(struct key_block));
    return (struct routing_key){(void *)run->blocks.data, count, count};
}

/* A feed that is never late. */
static struct exact_knowledge ask_feed(const struct replayed_request *replayed)
{
    struct run *run = replayed->run;
    buffer_clear(&run->matches);
    for (size_t i = 0; i < run->experiment->engine_count; i++) {
        const struct replayed_engine *node = &run->nodes[i];
        if (!node->target)
            continue;
        uint32_t blocks = block_cache_match(sim_engine_cache(node->engine), replayed->hashes,
                                            replayed->result.request->block_count);
        struct exact_match match = {target_holder(node->target),
                                    blocks * run->experiment->trace->block_tokens};
        if (blocks > 0)
            BUFFER_PUSH(&run->matches, match);
    }
    run->failed |= run->matches.failed;
    return (struct exact_knowledge){
        .known = true,
        .matches = (void *)run->matches.data,
        .count = run->matches.length / sizeof(struct exact_match),
    };
}

void replay_send(struct replayed_request *replayed, uint32_t engine)
{
    const struct trace_request *request = replayed->result.request;
    struct replayed_engine *node = &replayed->run->nodes[engine];
    replayed->result.engine = engine;
    replayed->result.held_s = replayed->run->events.now_s - replayed->result.arrived_s;
    replayed->job = (struct sim_job){request->prompt_tokens, request->output_tokens,
                                     replayed->hashes, request->block_count};

    clients_hear_sent(replayed);

    struct problem too_long;
    if (!sim_engine_submit(node->engine, &replayed->job, &too_long))
        finish(replayed, FATE_TOO_LONG);
    else if (!node->is_stepping)
        engines_step(node);
}

static void dispatch(struct sim_event *event)
{
    struct replayed_request *replayed = CONTAINER_OF(event, struct replayed_request, next_try);
    struct run *run = replayed->run;
    struct ticket *ticket = &replayed->ticket;
    ticket->waiter.is_woken = false;

    struct routing_key key = make_key(replayed);
    struct placement_request wanted = {
        .pool = &run->view->everyone,
        .policy = run->policy,
        .key = &key,
        .exact = run->has_feed ? ask_feed(replayed) : (struct exact_knowledge){0},
        .streamed = replayed->streamed,
        .now_s = run->events.now_s,
        .hold = &ticket->hold,
    };
    struct flow_key flow = {FLOW_MODEL, ROLE_WHOLE, wanted.pool->model};
    enum placement_result result =
        scheduler_place(&run->scheduler, ticket, &run->placer, &wanted, &replayed->lease);
    run->failed |= result == PLACEMENT_NO_MEMORY;
    if (result == PLACEMENT_MADE) {
        scheduler_stop_waiting(&run->scheduler, ticket, wanted.now_s);
        replay_send(replayed, replayed->lease.target->slot);
    } else if (scheduler_wait(&run->scheduler, ticket, flow, awaited_after(ticket, result),
                              wanted.now_s) != WAIT_BEGUN) {
        finish(replayed, FATE_REFUSED);
    } else if (!ticket->waiter.is_woken) {
        event_queue_add(&run->events, event, ticket->until_s);
    }
}

static void on_wake(struct waiter *waiter)
{
    struct replayed_request *replayed =
        CONTAINER_OF(waiter, struct replayed_request, ticket.waiter);
    event_queue_add(&replayed->run->events, &replayed->next_try, replayed->run->events.now_s);
}

void replay_arrive(struct replayed_request *replayed)
{
    replayed->ticket.waiter.wake = on_wake;
    replayed->ticket.hold.arrived_s = replayed->result.arrived_s;
    replayed->ticket.fingerprint = replayed->hashes[replayed->result.request->block_count - 1];
    if (experiment_has_tenants(replayed->run->experiment) &&
        !replayed->run->experiment->ignores_tenants) {
        struct hold *hold = &replayed->ticket.hold;
        hold->is_shared = true;
        hold->is_background = hold->is_batch = replayed->source->sender->is_batch;
        replayed->ticket.share = &replayed->source->share;
    }
    replayed->next_try.run = dispatch;
    if (replayed->run->gate)
        session_gate_arrive(replayed->run->gate, replayed);
    else
        dispatch(&replayed->next_try);
}

static bool open_run(struct run *run)
{
    const struct experiment *experiment = run->experiment;
    run->nodes = calloc(experiment->engine_count, sizeof *run->nodes);
    run->fleet = fleet_create((uint32_t)experiment->options->engine_cache_tokens);
    run->placer.placement = placement_create(experiment->options);
    if (!run->nodes || !run->fleet || !run->placer.placement)
        return false;
    scheduler_init(&run->scheduler, run->placer.placement);

    for (size_t i = 0; i < experiment->engine_count; i++) {
        if (!engines_open(run))
            return false;
    }
    if (run->policy == &baseline_session_gate && !(run->gate = session_gate_create(run)))
        return false;
    if (experiment->is_autoscaled && !(run->autoscaler = autoscaler_create(run)))
        return false;
    outcomes_pay(&run->outcomes, experiment->engine_count, 0);
    run->view = fleet_view(run->fleet);
    return run->view && clients_start(run);
}

static void close_run(struct run *run)
{
    for (size_t i = 0; run->nodes && i < run->experiment->engine_count; i++)
        engines_close(&run->nodes[i]);
    fleet_view_release(run->view);
    fleet_destroy(run->fleet);
    placement_destroy(run->placer.placement);
    placer_free(&run->placer);
    buffer_free(&run->events.heap.nodes);
    buffer_free(&run->blocks);
    buffer_free(&run->matches);
    free(run->autoscaler);
    free(run->nodes);
    free(run->conversations);
    buffer_free(&run->outcomes.results);
    buffer_free(&run->outcomes.conversations_s);
    session_gate_destroy(run->gate);
}

bool replay(const struct experiment *experiment, const struct policy *policy, double speed,
            struct score *score)
{
    struct run run = {
        .experiment = experiment,
        .policy = policy,
        .speed = speed,
        .has_feed = experiment->has_feed || (policy->needs & NEEDS_FEED),
        .outcomes.window = experiment->window,
        .random = {hash_chain(experiment->seed, 1)},
        .placer.random = {hash_chain(experiment->seed, 2)},
    };
    bool done = open_run(&run);
    if (done) {
        event_queue_run(&run.events);
        outcomes_pay(&run.outcomes, 0, run.events.now_s);
        score->speed = speed;
        done = !run.failed && !run.events.failed &&
               score_outcomes(score, &run.outcomes, experiment->engine_count, &experiment->scored);
    }
    close_run(&run);
    return done;
}
