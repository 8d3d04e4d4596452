/* The part of `kvroute check` that asks each engine where it publishes its KV events. */
#pragma once

#include "control/control.h"
#include "feeds/events/listing.h"

struct events_check {
    const struct options *options;
    struct alarm *ending;
    struct fleet_view *view;
    struct kv_listing *listings; /* One for each engine of the view. */
    size_t pending;
};

/* Sets `ending` to ring once every engine has answered or timed out. `check` starts as zeros. */
void events_check_start(struct events_check *check, const struct control *control,
                        struct alarm *ending);

/* Suggests --kv-events where it would help or, if that is given, names the engines it misses. */
void events_check_write(const struct events_check *check, struct buffer *out);

void events_check_stop(struct events_check *check);
