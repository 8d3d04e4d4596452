/* What the sources that find engines by themselves, Kubernetes and DNS, have in common. */
#pragma once

#include "control/control.h"
#include "metrics/metrics.h"

enum discovered {
    DISCOVERED_PODS,
    DISCOVERED_SERVICES,
    DISCOVERED_ENDPOINTS,
    DISCOVERED_NAMES,
    DISCOVERED_COUNT,
};

/* The metrics' `source` label, and for Kubernetes also the resource's name in a URL. */
const char *discovered_word(enum discovered source);

void discovery_begin(enum discovered source);
void discovery_end(enum discovered source);

/* When the source last knew itself to be current, by clock_now_s. */
void discovery_set_synced(enum discovered source, double when_s);

/* Whether it has begun, and has yet to name all its engines. */
bool discovery_is_pending(enum discovered source);

/* Any thread. */
void discovery_read_metrics(struct readings *readings);

/* Makes --expected-models known to the fleet. */
extern const struct control_part expected_models_part;
