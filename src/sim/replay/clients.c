/*
 * Who sends the requests of a replay. In an open loop they arrive at the trace's times, however
 * slow the replies are. In a closed loop a fixed number of conversations each wait for a reply,
 * pause, and send the next turn; one that ends makes way for the next in the trace.
 */
#include "sim/replay/run.h"

#include <stdlib.h>

struct conversation {
    struct sim_event next_turn;
    struct run *run;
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

static void send_request(struct run *run, size_t position, struct conversation *conversation)
{
    const struct experiment *experiment = run->experiment;
    const struct trace_request *request = trace_at(experiment->trace, position);
    struct replayed_request *replayed =
        malloc(sizeof *replayed + request->block_count * sizeof(uint64_t));
    if (!replayed) {
        run->failed = true;
        return;
    }

    uint64_t lap = conversation ? conversation->lap : 0;
    double now_s = run->events.now_s;
    *replayed = (struct replayed_request){
        .run = run,
        .conversation = conversation,
        .session = request->session ? hash_chain(request->session, lap) : 0,
        .result = {request, .arrived_s = now_s},
        .streamed = random_fraction(&run->random) < experiment->streamed_share,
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
    replay_arrive(replayed);
}

static void on_arrival(struct sim_event *event)
{
    struct run *run = CONTAINER_OF(event, struct run, arrival);
    const struct trace *trace = run->experiment->trace;
    if (is_over(run))
        return;
    send_request(run, run->next_request, NULL);
    if (++run->next_request < trace_count(trace))
        event_queue_add(&run->events, event,
                        trace_at(trace, run->next_request)->arrival_s / run->speed);
}

static void on_next_turn(struct sim_event *event)
{
    struct conversation *conversation = CONTAINER_OF(event, struct conversation, next_turn);
    if (!is_over(conversation->run))
        send_request(conversation->run, conversation->position, conversation);
}

static bool is_last_turn(const struct trace *trace, size_t position)
{
    return position + 1 == trace_count(trace) ||
           trace_at(trace, position + 1)->session != trace_at(trace, position)->session;
}

static void begin_conversation(struct conversation *conversation, double start_s)
{
    struct run *run = conversation->run;
    const struct trace *trace = run->experiment->trace;
    if (run->next_request == trace_count(trace)) {
        run->next_request = 0;
        run->lap++;
    }

    conversation->position = run->next_request;
    conversation->lap = run->lap;
    conversation->began_s = start_s;
    while (!is_last_turn(trace, run->next_request))
        run->next_request++;
    run->next_request++;
    event_queue_add(&run->events, &conversation->next_turn, start_s);
}

/* A turn that was refused or abandoned is sent again. One that can never fit ends the talk. */
static void go_on(struct conversation *conversation, enum fate fate)
{
    static const double pause_after_failure_s = 1;
    struct run *run = conversation->run;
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
        double pause_s = trace_at(trace, ++conversation->position)->think_s / run->speed;
        event_queue_add(&run->events, &conversation->next_turn, now_s + pause_s);
    }
}

void clients_hear_end(struct replayed_request *replayed)
{
    struct run *run = replayed->run;
    replayed->result.ended_s = run->events.now_s;
    BUFFER_PUSH(&run->outcomes.results, replayed->result);
    run->failed |= run->outcomes.results.failed || run->outcomes.conversations_s.failed;
    run->measured_open -= window_holds(run->outcomes.window, replayed->result.arrived_s);

    if (replayed->conversation)
        go_on(replayed->conversation, replayed->result.fate);
    event_queue_remove(&run->events, &replayed->give_up);
    free(replayed);
}

bool clients_start(struct run *run)
{
    size_t sessions = run->experiment->sessions;
    if (sessions == 0) {
        run->arrival.run = on_arrival;
        event_queue_add(&run->events, &run->arrival, 0);
        return true;
    }

    run->conversations = calloc(sessions, sizeof *run->conversations);
    for (size_t i = 0; run->conversations && i < sessions; i++) {
        run->conversations[i] = (struct conversation){{on_next_turn}, run};
        begin_conversation(&run->conversations[i], 0);
    }
    return run->conversations != NULL;
}
