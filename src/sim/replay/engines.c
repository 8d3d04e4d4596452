/* The engines of a replay: their steps, and how they join and leave the router's fleet. */
#include "sim/replay/run.h"

#include "base/invariant.h"

#include <stdio.h>

void engines_step(struct replayed_engine *node)
{
    struct event_queue *events = &node->run->events;
    double duration_s;
    node->is_stepping = sim_engine_begin_step(node->engine, &duration_s);
    if (node->is_stepping)
        event_queue_add(events, &node->step_end, events->now_s + duration_s);
}

static void on_step_end(struct sim_event *event)
{
    struct replayed_engine *node = CONTAINER_OF(event, struct replayed_engine, step_end);
    sim_engine_end_step(node->engine);
    engines_step(node);
}

bool engines_open(struct run *run)
{
    size_t position = 0;
    while (run->nodes[position].target)
        position++;

    char name[64];
    struct url url;
    struct problem problem;
    snprintf(name, sizeof name, "http://engine-%04zu.invalid", position);
    struct engine *engine =
        url_parse(slice_of(name), &url, &problem) ? fleet_add(run->fleet, &url, &problem) : NULL;
    if (!engine)
        return false;
    engine->healthy = true;
    engine->returned_s = engine->first_healthy_s = run->events.now_s;

    /* Identities are hashed, and a run must not depend on how many came before it. */
    struct target *target = engine_retain(engine)->targets[0];
    INVARIANT(target->slot == position);
    target->identity = ++run->engines_opened;
    const struct options *options = run->experiment->options;
    capacity_state(&target->capacity,
                   (struct stated_size){
                       .tokens = (double)options->engine_cache_tokens,
                       .gpu_tokens = run->experiment->engines[position].cache_tokens,
                       .source = options->trusts_cache_tokens ? SIZE_GIVEN : SIZE_SCRAPED,
                   });
    target->block_tokens = run->experiment->trace->block_tokens;

    run->nodes[position] = (struct replayed_engine){
        .step_end = {on_step_end},
        .run = run,
        .engine = sim_engine_create(&run->experiment->engines[position], replay_token_made),
        .target = target,
    };
    return run->nodes[position].engine != NULL;
}

void engines_retire(struct replayed_engine *node)
{
    node->is_leaving = true;
    fleet_remove(node->target->engine);
}

void engines_announce(struct run *run)
{
    struct fleet_view *view = fleet_view(run->fleet);
    run->failed |= !view;
    if (!view)
        return;
    fleet_view_release(run->view);
    run->view = view;
    scheduler_note_room(&run->scheduler);
}

void engines_close_if_drained(struct replayed_engine *node)
{
    if (node->is_leaving && !node->is_stepping && node->target->engine->references == 1)
        engines_close(node);
}

void engines_close(struct replayed_engine *node)
{
    sim_engine_destroy(node->engine);
    if (node->target)
        engine_release(node->target->engine);
    *node = (struct replayed_engine){0};
}
