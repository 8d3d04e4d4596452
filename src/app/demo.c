/*
 * `kvroute demo`: plays the rounds of `demo_agents.h` through the real router, and then the same
 * chats under two policies, and compares. Each round has its own router and engines, so that
 * neither inherits a warm cache. The engines and the chats run on the main loop. With --split, half
 * of the engines prefill and half decode.
 */
#include "app/commands.h"
#include "app/demo_agents.h"
#include "app/demo_chats.h"
#include "app/process.h"
#include "app/reload.h"
#include "app/service.h"
#include "config/simulation.h"
#include "config/subcommands.h"
#include "metrics/metrics.h"
#include "sim/completion.h"
#include "sim/server.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    ENGINES = 4,
    ENGINES_PER_ROLE = ENGINES / 2,
    ROUNDS = 2,
};

/* The last one's router goes on serving. */
static char *const policies[ROUNDS] = {"roundrobin", "least_delay"};

struct demo {
    struct process process;
    struct options options; /* A shallow copy, with this round's engines and policy. */
    struct simulation_options flags;

    struct task next_round;
    size_t agent_round; /* These all come before the first round of chats. */
    double hold_max_s;
    size_t round;
    struct demo_score scores[ROUNDS];

    struct sim_server *engines[ENGINES];
    char *engine_urls[ENGINES];
    struct service *service;
    struct demo_chats *chats;
};

static bool plays_agents(const struct demo *demo)
{
    return !demo->flags.no_agents && !demo->flags.split && demo->agent_round < AGENT_ROUNDS;
}

static void print_introduction(const struct demo *demo)
{
    printf("The real router, before %d simulated engines. No model runs: each engine has a real\n"
           "prefix cache, and waits as long as a GPU might.\n\n",
           ENGINES);
    if (demo->flags.split)
        printf("%d of them prefill and %d decode. Each request goes to one of each, by NIXL's pull "
               "flow.\n\n",
               ENGINES_PER_ROLE, ENGINES_PER_ROLE);
}

static void announce_round(const struct demo *demo)
{
    if (demo->round == 0 && demo->agent_round == 0)
        print_introduction(demo);
    if (plays_agents(demo)) {
        if (demo->agent_round == 0)
            agents_print_introduction();
        return;
    }

    if (demo->round == 0)
        printf("%zu chats of %zu turns share %zu system prompts. Each policy starts with empty "
               "caches.\n",
               demo_people.chats, demo_people.turns, demo_people.system_prompts);
    printf("Playing them under %s...\n", demo->options.policy);
}

static void print_scores(const struct demo *demo)
{
    printf("\n%-12s %9s %11s %10s\n", "policy", "hit rate", "mean TTFT", "p90 TTFT");
    for (size_t i = 0; i < ROUNDS; i++) {
        const struct demo_score *score = &demo->scores[i];
        printf("%-12s %8.0f%% %8.0f ms %7.0f ms\n", policies[i], 100 * score->hit_rate,
               1000 * score->first_token_s.mean, 1000 * score->first_token_s.p90);
    }
    printf("\nHit rate is the share of prompt tokens that the simulated %s had cached.\n"
           "TTFT is the time to first token.\n",
           demo->flags.split ? "prefill engines" : "engines");
}

static void print_invitation(const struct demo *demo)
{
    const char *url = service_url(demo->service);
    printf("\nStill serving on %s under %s, %s traffic of its own, until Ctrl-C.\n"
           "Watch it at %s/kvroute/ or try:\n\n"
           "  curl %s/v1/chat/completions -H 'Content-Type: application/json' -d '{\"model\":"
           "\"" SIM_MODEL "\",\"messages\":[{\"role\":\"user\",\"content\":\"Hello\"}]}'\n"
           "  curl %s/metrics\n\n"
           "An agent can use the model \"" SIM_MODEL "\" at /v1/messages or /v1/responses too.\n",
           url, demo->options.policy, demo->flags.no_traffic ? "without" : "with light", url, url,
           url);
    printf(
        "\nTo see a stream outlive its engine, begin a long one. Then, in another terminal, kill "
        "the\nENGINE that its x-kvroute-engine header names:\n\n"
        "  curl -iN %s/v1/completions -d '{\"model\":\"" SIM_MODEL "\",\"prompt\":\"Hello\","
        "\"max_tokens\":2000,\"stream\":true}'\n"
        "  curl -X POST ENGINE" SIM_KILL_PATH "\n",
        url);
}

/* Later, because a round cannot be taken down from inside its own callbacks. */
static void queue_round(struct demo *demo)
{
    if (!demo->process.is_ending)
        loop_post(&demo->process.loop, &demo->next_round);
}

static void on_played(void *owner, const struct problem *problem)
{
    struct demo *demo = owner;
    if (problem) {
        process_exit(&demo->process, problem);
        return;
    }

    if (plays_agents(demo)) {
        agents_print_score(demo->agent_round++, demo_chats_score(demo->chats));
        queue_round(demo);
        return;
    }

    demo->scores[demo->round] = demo_chats_score(demo->chats);
    if (++demo->round < ROUNDS) {
        queue_round(demo);
        return;
    }

    print_scores(demo);
    if (demo->flags.once) {
        process_exit(&demo->process, NULL);
        return;
    }
    if (!demo->flags.no_traffic)
        demo_chats_continue(demo->chats);
    print_invitation(demo);
}

/* A port that nobody asked for is not worth failing over. */
static void on_not_opened(struct demo *demo, const struct problem *problem)
{
    if (demo->options.requires_port || demo->options.port == 0) {
        process_exit(&demo->process, problem);
        return;
    }
    demo->options.port = 0;
    queue_round(demo);
}

static void on_opened(void *owner, const struct problem *refusal)
{
    struct demo *demo = owner;
    if (refusal) {
        on_not_opened(demo, refusal);
        return;
    }

    announce_round(demo);
    struct demo_script script =
        plays_agents(demo) ? agent_round(demo->agent_round).script : demo_people;
    struct problem problem;
    demo->chats = demo_chats_start(&demo->process.loop, service_url(demo->service), &script,
                                   on_played, demo, &problem);
    if (!demo->chats)
        process_exit(&demo->process, &problem);
}

/* From the client inwards, so that nothing sees what it depends on disappear. */
static void end_round(struct process *process)
{
    struct demo *demo = CONTAINER_OF(process, struct demo, process);
    demo_chats_stop(demo->chats);
    demo->chats = NULL;
    service_stop(demo->service);
    demo->service = NULL;
    for (size_t i = 0; i < ENGINES; i++) {
        sim_server_stop(demo->engines[i]);
        demo->engines[i] = NULL;
    }
}

static void name_engines(struct demo *demo)
{
    char **urls = demo->engine_urls;
    if (demo->flags.split) {
        demo->options.prefill_urls = (struct strings){urls, ENGINES_PER_ROLE};
        demo->options.decode_urls = (struct strings){urls + ENGINES_PER_ROLE, ENGINES_PER_ROLE};
    } else {
        demo->options.worker_urls = (struct strings){urls, ENGINES};
    }
}

static void begin_round(struct task *task)
{
    struct demo *demo = CONTAINER_OF(task, struct demo, next_round);
    struct loop *loop = &demo->process.loop;
    struct problem problem;

    end_round(&demo->process);
    metrics_reset();
    reload_report_none_failed();

    struct sim_settings engine = sim_default_settings;
    demo->options.policy = policies[demo->round];
    demo->options.hold_max_s = demo->hold_max_s;
    if (plays_agents(demo)) {
        struct agent_round round = agent_round(demo->agent_round);
        engine = round.engine;
        demo->options.policy = policies[ROUNDS - 1];
        demo->options.hold_max_s = round.holds ? demo->hold_max_s : 0;
    }

    for (size_t i = 0; i < ENGINES; i++) {
        demo->engines[i] = sim_server_start(loop, &engine, &problem);
        if (!demo->engines[i]) {
            process_exit(&demo->process, &problem);
            return;
        }
        demo->engine_urls[i] = (char *)sim_server_url(demo->engines[i]);
    }

    name_engines(demo);
    demo->service = service_start(loop, &demo->options, on_opened, demo, &problem);
    if (!demo->service)
        on_not_opened(demo, &problem);
}

static int run(const struct options *options, struct simulation_options flags)
{
    struct demo demo = {.options = *options, .flags = flags, .next_round.run = begin_round};
    demo.hold_max_s = options->hold_max_s;

    /* Progress should show through a pipe too. */
    setlinebuf(stdout);
    if (process_init(&demo.process, options, end_round))
        queue_round(&demo);
    return process_run(&demo.process);
}

int command_demo(int count, const char *const *arguments)
{
    struct options options = {0};
    struct simulation_options flags = {0};
    struct problem problem;
    bool is_valid =
        simulation_options_read(&demo_flags, &flags, &options, count, arguments, &problem) &&
        options_prepare_for_demo(&options, flags.split, &problem);
    int status =
        is_valid ? command_read_options(&options, 0, NULL) : command_refuse(EXIT_USAGE, &problem);
    if (status == 0)
        status = run(&options, flags);
    simulation_options_free(&flags);
    options_free(&options);
    return status;
}
