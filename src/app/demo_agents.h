/*
 * The demo's first part: more agents than the caches hold, with and without holding requests back.
 * Each round is played through a router and engines of its own.
 */
#pragma once

#include "app/demo_chats.h"
#include "sim/engine.h"

enum {
    AGENT_ROUNDS = 3
};

struct agent_round {
    struct demo_script script;
    struct sim_settings engine;
    bool holds;
};

struct agent_round agent_round(size_t number);

void agents_print_introduction(void);
void agents_print_score(size_t number, struct demo_score score);
