/*
 * The demo's traffic: people or agents who chat at the same time, and think between turns. What
 * they say and how long they think come from a fixed seed, so every play is of the same chats.
 */
#pragma once

#include "base/loop.h"
#include "base/problem.h"
#include "sim/replay/score.h"

struct demo_range {
    double least;
    double most;
};

struct demo_script {
    size_t chats;
    size_t turns; /* Of each chat. */
    size_t system_prompts;
    struct demo_range system_tokens, opening_tokens, follow_up_tokens, reply_tokens;
    struct demo_range start_s, think_s;
};

/* People at a pace that round robin keeps up with too. */
extern const struct demo_script demo_people;

struct demo_score {
    double hit_rate; /* Of prompt tokens, by the engines' own usage. */
    double turns_per_s;
    struct spread first_token_s;
};

/* Called once, on the loop. `problem` is NULL if every request succeeded. */
typedef void demo_chats_done(void *owner, const struct problem *problem);

struct demo_chats;

/* NULL means that `problem` is set. */
struct demo_chats *demo_chats_start(struct loop *loop, const char *url,
                                    const struct demo_script *script, demo_chats_done *done,
                                    void *owner, struct problem *problem);

/* From inside `done`, if they have succeeded. */
struct demo_score demo_chats_score(struct demo_chats *chats);

/* After that: begins new chats, at a gentler pace, until stopped. */
void demo_chats_continue(struct demo_chats *chats);

/* At any time, but not from inside `done`. Accepts NULL. */
void demo_chats_stop(struct demo_chats *chats);
