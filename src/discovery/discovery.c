#include "discovery/discovery.h"

#include "base/clock.h"

static _Atomic double synced_s[DISCOVERED_COUNT]; /* Zero for a source that is off. */
static _Atomic bool is_pending[DISCOVERED_COUNT];

const char *discovered_word(enum discovered source)
{
    static const char *const words[DISCOVERED_COUNT] = {"pods", "services", "endpoints", "dns"};
    return words[source];
}

void discovery_set_synced(enum discovered source, double when_s)
{
    synced_s[source] = when_s;
    is_pending[source] = false;
}

void discovery_begin(enum discovered source)
{
    synced_s[source] = clock_now_s();
    is_pending[source] = true;
}

void discovery_end(enum discovered source)
{
    discovery_set_synced(source, 0);
}

bool discovery_is_pending(enum discovered source)
{
    return is_pending[source];
}

void discovery_read_metrics(struct readings *readings)
{
    for (enum discovered source = 0; source < DISCOVERED_COUNT; source++) {
        double when_s = synced_s[source];
        if (when_s > 0)
            readings_add(readings, METRIC_DISCOVERY_AGE, LABELS(discovered_word(source)),
                         clock_now_s() - when_s);
    }
}

static bool expect_models(const struct control *control, void **state, struct problem *problem)
{
    (void)state;
    const struct strings *names = &control->options->expected_models;
    for (size_t i = 0; i < names->count; i++) {
        if (!fleet_expect_model(control->fleet, slice_of(names->items[i]), problem))
            return problem_set(problem, "--expected-models: %s", problem->message);
    }
    return true;
}

const struct control_part expected_models_part = {expect_models, NULL};
