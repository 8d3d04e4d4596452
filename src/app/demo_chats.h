/*
 * The demo's traffic: people who chat at the same time, and think between turns. What they say and
 * how long they think come from a fixed seed, so every play is of the same chats.
 */
#pragma once

#include "base/loop.h"
#include "base/problem.h"

enum {
    DEMO_CHATS = 16,
    DEMO_TURNS = 5,
    DEMO_SYSTEM_PROMPTS = 3,
};

struct demo_score {
    double hit_rate; /* Of prompt tokens, by the engines' own usage. */
    double first_token_mean_s;
    double first_token_p90_s;
};

/* Called once, on the loop. `problem` is NULL if every request succeeded. */
typedef void demo_chats_done(void *owner, const struct problem *problem);

struct demo_chats;

/* NULL means that `problem` is set. */
struct demo_chats *demo_chats_start(struct loop *loop, const char *url, demo_chats_done *done,
                                    void *owner, struct problem *problem);

/* Once they have succeeded. */
struct demo_score demo_chats_score(struct demo_chats *chats);

/* After that: begins new chats, at a gentler pace, until stopped. */
void demo_chats_continue(struct demo_chats *chats);

/* At any time, but not from inside `done`. Accepts NULL. */
void demo_chats_stop(struct demo_chats *chats);
