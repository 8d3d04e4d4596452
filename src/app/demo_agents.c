#include "app/demo_agents.h"

#include <stdio.h>

/* The engines are small and fast, so that the caches overflow within seconds. */
enum {
    SPEED = 10,
    CACHE_TOKENS = 32000,
    BLOCK_TOKENS = 64,
    FEW_AGENTS = 16,
    MANY_AGENTS = 48,
};

static const struct {
    size_t agents;
    bool holds;
} rounds[AGENT_ROUNDS] = {{FEW_AGENTS, false}, {MANY_AGENTS, false}, {MANY_AGENTS, true}};

static const struct demo_script script = {
    .turns = 14,
    .system_prompts = 1,
    .system_tokens = {300, 300},
    .opening_tokens = {3000, 4000},
    .follow_up_tokens = {20, 80},
    .reply_tokens = {4, 12},
    .start_s = {0, 0.2},
    .think_s = {0.01, 0.05},
};

struct agent_round agent_round(size_t number)
{
    struct agent_round round = {script, sim_default_settings, rounds[number].holds};
    round.script.chats = rounds[number].agents;
    round.engine.cache_tokens = CACHE_TOKENS;
    round.engine.block_tokens = BLOCK_TOKENS;
    round.engine.step_s /= SPEED;
    round.engine.prefill_tokens_per_s *= SPEED;
    return round;
}

void agents_print_introduction(void)
{
    printf("Agents send each turn soon after the last. The caches hold %d agents, but not %d.\n"
           "These engines are %d times as fast as life.\n\n"
           "%-6s  %-24s %14s %9s %9s\n",
           FEW_AGENTS, MANY_AGENTS, SPEED, "agents", "the router", "turns a second", "hit rate",
           "p99 TTFT");
}

void agents_print_score(size_t number, struct demo_score score)
{
    printf("%6zu  %-24s %14.0f %8.0f%% %6.0f ms\n", rounds[number].agents,
           rounds[number].holds ? "waits for cache room" : "sends at once", score.turns_per_s,
           100 * score.hit_rate, 1000 * score.first_token_s.p99);
    if (number + 1 == AGENT_ROUNDS)
        printf("\nSent at once, each turn evicts an agent that is about to return. By default, "
               "kvroute holds\na turn that is not cached until a cache has room, so a few turns "
               "wait and the rest hit.\n\n");
}
