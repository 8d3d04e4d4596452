/* The tenants of a replay. Each sends its own copy of the trace, so they share no prompts. */
#pragma once

#include "base/problem.h"
#include "base/slice.h"

enum {
    SENDERS_MAX = 8
};

struct sender {
    struct slice name; /* Borrowed. */
    double weight;
    double speed;    /* Times the replay's own. */
    size_t sessions; /* The conversations of a closed loop. With zero, arrivals keep their times. */
    bool is_batch;   /* It is an endless batch job. */
};

/* Reads a value of --tenant, such as "search,weight=3,speed=0.5". */
bool sender_parse(struct sender *sender, struct slice text, struct problem *problem);
