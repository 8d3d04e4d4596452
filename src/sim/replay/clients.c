/*
 * Who sends the requests of a replay. In an open loop they arrive at the trace's times, however
 * slow the replies are. In a closed loop a fixed number of conversations each wait for a reply,
 * pause, and send the next turn; one that ends makes way for the next in the trace. A batch
 * job always has a few lines waiting in the router.
 */
#include "sim/replay/run.h"

#include <stdlib.h>

/* A batch job keeps this many lines waiting, and at most this many open on each engine. */
static const size_t batch_waiting = 4;
static const size_t batch_open_max = 256;

struct conversation {
    struct sim_event next_turn;
    struct source *source;
    size_t position; /* Of its next request, in the trace. */
    uint64_t lap;
    double began_s;
};

/* The load stays on until every measured request has ended, so that the last are not favoured. */
static bool is_over(const struct run *run)
{
    return run->failed ||
           (run->events.now_s >= run->outcomes.window.end_s && run->measured_open == 0);
}

static void on_give_up(struct sim_event *event)
{
    replay_abandon(CONTAINER_OF(event, struct replayed_request, give_up));
}

static void send_request(struct source *source, size_t position, struct conversation *conversation)
{
    struct run *run = source->run;
    const struct experiment *experiment = run->experiment;
    const struct trace_request *request = trace_at(experiment->trace, position);
    struct replayed_request *replayed =
        malloc(sizeof *replayed + request->block_count * sizeof(uint64_t));
    if (!replayed) {
        run->failed = true;
        return;
    }

    uint64_t lap = conversation ? conversation->lap : source->lap;
    double now_s = run->events.now_s;
    *replayed = (struct replayed_request){
        .run = run,
        .source = source,
        .conversation = conversation,
        .session = request->session ? hash_chain(request->session, lap) : 0,
        .result = {request, (uint32_t)(source - run->sources), .arrived_s = now_s},
        .streamed = random_fraction(&run->random) < experiment->streamed_share &&
                    !source->sender->is_batch, /* The Batches API cannot stream. */
        .give_up = {on_give_up},
    };
    const uint64_t *hashes = trace_hashes(experiment->trace, request);
    for (uint32_t i = 0; i < request->block_count; i++) {
        bool is_fresh = lap > 0 && i >= experiment->trace->common_blocks;
        replayed->hashes[i] = is_fresh ? hash_chain(hashes[i], lap) : hashes[i];
    }

    if (experiment->patience_s > 0 && random_fraction(&run->random) < experiment->impatient_share)
        event_queue_add(&run->events, &replayed->give_up, now_s + experiment->patience_s);
    run->measured_open += window_holds(run->outcomes.window, now_s);
    source->waiting++;
    source->open++;
    replay_arrive(replayed);
}

/* Each pass has blocks of its own, which no other sender's passes share. */
static void wrap_if_ended(struct source *source)
{
    const struct experiment *experiment = source->run->experiment;
    size_t count = trace_count(experiment->trace);
    if (source->next_request < count)
        return;
    source->next_request = 0;
    source->lap += experiment->sender_count;

    /* The gap that ends a pass is of the mean length, and never nothing. */
    double length_s = MAX(trace_at(experiment->trace, count - 1)->arrival_s, 1);
    source->lap_start_s += length_s * (double)(count + 1) / (double)count;
}

static double speed_of(const struct source *source)
{
    return source->run->speed * source->sender->speed;
}

static void on_arrival(struct sim_event *event)
{
    struct source *source = CONTAINER_OF(event, struct source, arrival);
    struct run *run = source->run;
    const struct trace *trace = run->experiment->trace;
    if (is_over(run))
        return;
    send_request(source, source->next_request++, NULL);
    if (source->next_request == trace_count(trace) && !experiment_has_tenants(run->experiment))
        return;

    wrap_if_ended(source);
    double arrival_s = source->lap_start_s + trace_at(trace, source->next_request)->arrival_s;
    event_queue_add(&run->events, event, arrival_s / speed_of(source));
}

static void on_batch_room(struct sim_event *event)
{
    struct source *source = CONTAINER_OF(event, struct source, arrival);
    struct run *run = source->run;
    if (run->events.now_s >= run->outcomes.window.end_s || source->waiting >= batch_waiting ||
        source->open >= batch_open_max * run->experiment->engine_count)
        return;
    send_request(source, source->next_request++, NULL);
    wrap_if_ended(source);
    event_queue_add(&run->events, event, run->events.now_s);
}

static void top_up_batch(struct source *source)
{
    if (source->sender->is_batch)
        event_queue_add(&source->run->events, &source->arrival, source->run->events.now_s);
}

static void on_next_turn(struct sim_event *event)
{
    struct conversation *conversation = CONTAINER_OF(event, struct conversation, next_turn);
    if (!is_over(conversation->source->run))
        send_request(conversation->source, conversation->position, conversation);
}

static bool is_last_turn(const struct trace *trace, size_t position)
{
    return position + 1 == trace_count(trace) ||
           trace_at(trace, position + 1)->session != trace_at(trace, position)->session;
}

static void skip_conversation(struct source *source)
{
    while (!is_last_turn(source->run->experiment->trace, source->next_request))
        source->next_request++;
    source->next_request++;
}

static void begin_conversation(struct conversation *conversation, double start_s)
{
    struct source *source = conversation->source;
    wrap_if_ended(source);
    conversation->position = source->next_request;
    conversation->lap = source->lap;
    conversation->began_s = start_s;
    skip_conversation(source);
    event_queue_add(&source->run->events, &conversation->next_turn, start_s);
}

/* A turn that was refused or abandoned is sent again. One that can never fit ends the talk. */
static void go_on(struct conversation *conversation, enum fate fate)
{
    static const double pause_after_failure_s = 1;
    struct run *run = conversation->source->run;
    const struct trace *trace = run->experiment->trace;
    double now_s = run->events.now_s;

    if (fate == FATE_TOO_LONG) {
        begin_conversation(conversation, now_s + pause_after_failure_s);
    } else if (fate != FATE_SERVED) {
        event_queue_add(&run->events, &conversation->next_turn, now_s + pause_after_failure_s);
    } else if (is_last_turn(trace, conversation->position)) {
        double lasted_s = now_s - conversation->began_s;
        if (window_holds(run->outcomes.window, now_s))
            BUFFER_PUSH(&run->outcomes.conversations_s, lasted_s);
        begin_conversation(conversation, now_s);
    } else {
        double pause_s =
            trace_at(trace, ++conversation->position)->think_s / speed_of(conversation->source);
        event_queue_add(&run->events, &conversation->next_turn, now_s + pause_s);
    }
}

void clients_hear_sent(struct replayed_request *replayed)
{
    replayed->source->waiting--;
    top_up_batch(replayed->source);
}

void clients_hear_end(struct replayed_request *replayed)
{
    struct run *run = replayed->run;
    replayed->result.ended_s = run->events.now_s;
    BUFFER_PUSH(&run->outcomes.results, replayed->result);
    run->failed |= run->outcomes.results.failed || run->outcomes.conversations_s.failed;
    run->measured_open -= window_holds(run->outcomes.window, replayed->result.arrived_s);

    replayed->source->open--;
    top_up_batch(replayed->source);
    if (replayed->conversation)
        go_on(replayed->conversation, replayed->result.fate);
    event_queue_remove(&run->events, &replayed->give_up);
    free(replayed);
}

/* Senders begin at different places in the trace, so that their bursts do not coincide. */
static void open_source(struct run *run, size_t position)
{
    const struct experiment *experiment = run->experiment;
    struct source *source = &run->sources[position];
    *source = (struct source){run, &experiment->senders[position], .lap = position};
    share_init(&source->share, source->sender->weight);
    source->next_request = trace_count(experiment->trace) * position / experiment->sender_count;
    source->lap_start_s = -trace_at(experiment->trace, source->next_request)->arrival_s;

    if (source->sender->sessions == 0) {
        source->arrival.run = source->sender->is_batch ? on_batch_room : on_arrival;
        event_queue_add(&run->events, &source->arrival, 0);
    } else if (position > 0) {
        skip_conversation(source);
    }
}

bool clients_start(struct run *run)
{
    struct conversation *next = calloc(run->experiment->sessions + 1, sizeof *next);
    run->conversations = next;
    for (size_t i = 0; next && i < run->experiment->sender_count; i++) {
        open_source(run, i);
        for (size_t count = run->sources[i].sender->sessions; count > 0; count--) {
            *next = (struct conversation){{on_next_turn}, &run->sources[i]};
            begin_conversation(next++, 0);
        }
    }
    return next != NULL;
}
