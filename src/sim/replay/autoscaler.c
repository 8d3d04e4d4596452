/*
 * Follows the router's gauge of needed engines as Kubernetes' HorizontalPodAutoscaler would, with
 * the settings that the chart gives it. An engine is paid for from its order until it has drained.
 */
#include "sim/replay/run.h"

#include "placement/demand.h"

#include <math.h>
#include <stdlib.h>

static const double period_s = 15;
static const double tolerance = 0.1;

enum {
    STABLE_PERIODS = 8 /* It scales down to the most that it has wanted over so many. */
};

struct autoscaler {
    struct run *run;
    struct sim_event look;
    size_t looks;
    size_t wanted[STABLE_PERIODS];

    struct sim_event start;
    size_t starting;
    double ready_s[]; /* Of those that are starting, soonest first. */
};

static bool is_serving(const struct replayed_engine *node)
{
    return node->target && !node->is_leaving;
}

static void on_start(struct sim_event *event)
{
    struct autoscaler *scaler = CONTAINER_OF(event, struct autoscaler, start);
    struct run *run = scaler->run;
    while (scaler->starting > 0 && scaler->ready_s[0] <= run->events.now_s) {
        memmove(scaler->ready_s, scaler->ready_s + 1, --scaler->starting * sizeof(double));
        run->failed |= !engines_open(run);
    }
    engines_announce(run);
    if (scaler->starting > 0)
        event_queue_add(&run->events, event, scaler->ready_s[0]);
}

static size_t choose_count(struct autoscaler *scaler, size_t present)
{
    struct run *run = scaler->run;
    double need =
        demand_engines(run->placer.placement, &run->view->everyone, ROLE_WHOLE, run->events.now_s);
    size_t wanted = fabs(need / (double)present - 1) <= tolerance ? present : (size_t)ceil(need);
    scaler->wanted[scaler->looks++ % STABLE_PERIODS] = wanted = MAX(wanted, 1);

    for (size_t i = 0; i < STABLE_PERIODS; i++)
        wanted = MAX(wanted, MIN(scaler->wanted[i], present));
    return wanted;
}

/* As in a Deployment, engines that are not yet ready go first, and then the newest. */
static void remove_engine(struct autoscaler *scaler)
{
    struct run *run = scaler->run;
    if (scaler->starting > 0) {
        scaler->starting--;
        return;
    }
    struct replayed_engine *newest = NULL;
    for (size_t i = 0; i < run->experiment->engine_count; i++) {
        struct replayed_engine *node = &run->nodes[i];
        if (is_serving(node) && (!newest || node->target->identity > newest->target->identity))
            newest = node;
    }
    if (newest)
        engines_retire(newest);
}

static void on_look(struct sim_event *event)
{
    struct autoscaler *scaler = CONTAINER_OF(event, struct autoscaler, look);
    struct run *run = scaler->run;
    double now_s = run->events.now_s;
    size_t present = scaler->starting;
    size_t paid = scaler->starting;
    for (size_t i = 0; i < run->experiment->engine_count; i++) {
        engines_close_if_drained(&run->nodes[i]);
        present += is_serving(&run->nodes[i]);
        paid += run->nodes[i].target != NULL;
    }

    size_t wanted = choose_count(scaler, present);
    for (; present > wanted; present--)
        remove_engine(scaler);
    for (; present < wanted && paid < run->experiment->engine_count; present++, paid++)
        scaler->ready_s[scaler->starting++] = now_s + run->experiment->engine_start_s;
    engines_announce(run);

    event_queue_remove(&run->events, &scaler->start);
    if (run->failed || event_queue_is_empty(&run->events))
        return;
    if (scaler->starting > 0)
        event_queue_add(&run->events, &scaler->start, scaler->ready_s[0]);
    event_queue_add(&run->events, event, now_s + period_s);
    outcomes_pay(&run->outcomes, paid, now_s);
}

struct autoscaler *autoscaler_create(struct run *run)
{
    size_t count = run->experiment->engine_count;
    struct autoscaler *scaler = malloc(sizeof *scaler + count * sizeof(double));
    if (!scaler)
        return NULL;
    *scaler = (struct autoscaler){run, .look = {on_look}, .start = {on_start}};
    for (size_t i = 0; i < STABLE_PERIODS; i++)
        scaler->wanted[i] = count;
    event_queue_add(&run->events, &scaler->look, period_s);
    return scaler;
}
