/*
 * This file stands where proxy/ does in a live router, and tells placement no more than that could:
 * a prompt's blocks, and the tokens of a reply as they come.
 */
#include "sim/replay/replay.h"

#include "fleet/fleet.h"
#include "placement/feed.h"
#include "sim/replay/agenda.h"

#include <stdio.h>
#include <stdlib.h>

struct station {
    struct errand step_end;
    struct run *run;
    struct sim_engine *engine;
    struct target *target;
    bool is_stepping;
};

/* A request, from its arrival to its last token. */
struct flight {
    struct run *run;
    const struct trace_request *request;
    struct fate *fate;
    bool streamed;
    double arrived_s;
    struct hold hold;
    struct errand look;
    struct lease lease;
    struct sim_job job;
};

struct run {
    const struct experiment *experiment;
    const struct policy *policy;
    double speed;
    bool has_feed;
    bool failed;

    struct agenda agenda;
    struct errand arrival;
    size_t arrived;
    struct random random;
    struct fate *fates;

    struct fleet *fleet;
    struct fleet_view *view;
    struct station *stations; /* By their targets' slots. */
    struct placer placer;
    struct buffer blocks;
    struct buffer matches;
};

static void step(struct station *station)
{
    struct agenda *agenda = &station->run->agenda;
    double duration_s;
    station->is_stepping = sim_engine_begin_step(station->engine, &duration_s);
    if (station->is_stepping)
        agenda_add(agenda, &station->step_end, agenda->now_s + duration_s);
}

static void on_step_end(struct errand *errand)
{
    struct station *station = CONTAINER_OF(errand, struct station, step_end);
    sim_engine_end_step(station->engine);
    step(station);
}

static void land(struct flight *flight, enum verdict verdict)
{
    lease_return(&flight->lease, verdict, flight->run->agenda.now_s);
    free(flight);
}

static void on_token(struct sim_job *job, bool last)
{
    struct flight *flight = CONTAINER_OF(job, struct flight, job);
    struct run *run = flight->run;
    struct fate *fate = flight->fate;
    double now_s = run->agenda.now_s;

    if (job->generated_tokens == 1) {
        fate->served = true;
        fate->ttft_s = now_s - flight->arrived_s;
        fate->cached_tokens = job->cached_tokens;
        if (flight->streamed)
            lease_prefilled(&flight->lease, now_s);
        if (run->has_feed)
            feed_heard(run->placer.placement, flight->lease.target, true, now_s);
    } else if (flight->lease.is_timed) {
        lease_decoded(&flight->lease, 1, now_s);
    }
    if (!last)
        return;
    if (job->output_tokens > 1)
        fate->tpot_s = (now_s - flight->arrived_s - fate->ttft_s) / (job->output_tokens - 1);
    lease_prefilled(&flight->lease, now_s); /* All that an unstreamed reply shows. */
    land(flight, VERDICT_SUCCESS);
}

static struct routing_key make_key(struct run *run, const struct trace_request *request)
{
    const struct trace *trace = run->experiment->trace;
    buffer_clear(&run->blocks);
    for (uint32_t i = 0; i < request->block_count; i++) {
        struct key_block block = {
            .hash = trace_hashes(trace, request)[i],
            .fixed_tokens = MIN((i + 1) * trace->block_tokens, request->prompt_tokens),
        };
        BUFFER_PUSH(&run->blocks, block);
    }
    run->failed |= run->blocks.failed;
    uint32_t count = (uint32_t)(run->blocks.length / sizeof(struct key_block));
    return (struct routing_key){(void *)run->blocks.data, count, count};
}

/* A feed that is never late. */
static struct exact_knowledge ask_feed(struct run *run, const struct trace_request *request)
{
    const struct trace *trace = run->experiment->trace;
    buffer_clear(&run->matches);
    for (size_t i = 0; i < run->experiment->engine_count; i++) {
        const struct station *station = &run->stations[i];
        uint32_t blocks = block_cache_match(sim_engine_cache(station->engine),
                                            trace_hashes(trace, request), request->block_count);
        struct exact_match match = {target_holder(station->target), blocks * trace->block_tokens};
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

static void send(struct flight *flight)
{
    struct run *run = flight->run;
    const struct trace_request *request = flight->request;
    struct station *station = &run->stations[flight->lease.target->slot];
    flight->fate->engine = station->target->slot;
    flight->fate->held_s = run->agenda.now_s - flight->arrived_s;
    flight->job =
        (struct sim_job){request->prompt_tokens, request->output_tokens,
                         trace_hashes(run->experiment->trace, request), request->block_count};

    struct problem too_long;
    if (!sim_engine_submit(station->engine, &flight->job, &too_long))
        land(flight, VERDICT_NONE);
    else if (!station->is_stepping)
        step(station);
}

static void dispatch(struct errand *errand)
{
    struct flight *flight = CONTAINER_OF(errand, struct flight, look);
    struct run *run = flight->run;
    struct routing_key key = make_key(run, flight->request);
    struct placement_request wanted = {
        .pool = &run->view->everyone,
        .policy = run->policy,
        .key = &key,
        .exact = run->has_feed ? ask_feed(run, flight->request) : (struct exact_knowledge){0},
        .streamed = flight->streamed,
        .now_s = run->agenda.now_s,
        .hold = &flight->hold,
    };
    enum placement_result result = place(&run->placer, &wanted, &flight->lease);
    if (result == PLACEMENT_MADE) {
        send(flight);
    } else if (result == PLACEMENT_HELD) {
        agenda_add(&run->agenda, errand, flight->hold.until_s);
    } else {
        run->failed = true;
        free(flight);
    }
}

static void on_arrival(struct errand *errand)
{
    struct run *run = CONTAINER_OF(errand, struct run, arrival);
    const struct trace *trace = run->experiment->trace;
    struct flight *flight = malloc(sizeof *flight);
    if (!flight) {
        run->failed = true;
        return;
    }
    *flight = (struct flight){
        .run = run,
        .request = trace_at(trace, run->arrived),
        .fate = &run->fates[run->arrived],
        .streamed = random_fraction(&run->random) < run->experiment->streamed_share,
        .arrived_s = run->agenda.now_s,
        .hold.arrived_s = run->agenda.now_s,
        .look = {dispatch},
    };
    dispatch(&flight->look);
    if (++run->arrived < trace_count(trace))
        agenda_add(&run->agenda, errand, trace_at(trace, run->arrived)->arrival_s / run->speed);
}

static bool open_station(struct run *run, size_t position)
{
    char name[64];
    struct url url;
    struct problem problem;
    snprintf(name, sizeof name, "http://engine-%04zu.invalid", position);
    struct engine *engine =
        url_parse(slice_of(name), &url, &problem) ? fleet_add(run->fleet, &url, &problem) : NULL;
    if (!engine)
        return false;
    engine->healthy = true;

    /* Identities are hashed, and a run must not depend on how many came before it. */
    struct target *target = engine->targets[0];
    target->identity = position + 1;
    target->cache_is_measured = !run->experiment->options->trusts_cache_tokens;

    struct station *station = &run->stations[target->slot];
    *station = (struct station){
        .step_end = {on_step_end},
        .run = run,
        .engine = sim_engine_create(&run->experiment->engines[position], on_token),
        .target = target,
    };
    return station->engine != NULL;
}

static bool open_run(struct run *run)
{
    const struct experiment *experiment = run->experiment;
    run->fates = calloc(trace_count(experiment->trace), sizeof *run->fates);
    run->stations = calloc(experiment->engine_count, sizeof *run->stations);
    run->fleet = fleet_create((uint32_t)experiment->options->engine_cache_tokens);
    run->placer.placement = placement_create(experiment->options);
    if (!run->fates || !run->stations || !run->fleet || !run->placer.placement)
        return false;

    for (size_t i = 0; i < experiment->engine_count; i++) {
        if (!open_station(run, i))
            return false;
    }
    run->view = fleet_view(run->fleet);
    return run->view != NULL;
}

static void close_run(struct run *run)
{
    for (size_t i = 0; run->stations && i < run->experiment->engine_count; i++)
        sim_engine_destroy(run->stations[i].engine);
    fleet_view_release(run->view);
    fleet_destroy(run->fleet);
    placement_destroy(run->placer.placement);
    placer_free(&run->placer);
    buffer_free(&run->agenda.heap);
    buffer_free(&run->blocks);
    buffer_free(&run->matches);
    free(run->stations);
    free(run->fates);
}

bool replay(const struct experiment *experiment, const struct policy *policy, double speed,
            struct score *score)
{
    struct run run = {
        .experiment = experiment,
        .policy = policy,
        .speed = speed,
        .has_feed = experiment->has_feed || (policy->needs & NEEDS_FEED),
        .arrival = {on_arrival},
        .random = {hash_chain(experiment->seed, 1)},
        .placer.random = {hash_chain(experiment->seed, 2)},
    };
    bool done = open_run(&run);
    if (done) {
        agenda_add(&run.agenda, &run.arrival, 0);
        agenda_run(&run.agenda);
        score->speed = speed;
        done = !run.failed && !run.agenda.heap.failed &&
               score_fates(score, experiment->trace, run.fates, experiment->engine_count,
                           &experiment->scored);
    }
    close_run(&run);
    return done;
}
