/*
 * `kvroute engines`: the demo's simulated engines by themselves, for any router to stand before.
 * It prints their URLs on one line, and serves until it is stopped.
 */
#include "app/commands.h"
#include "app/engine_model.h"
#include "app/process.h"
#include "config/subcommands.h"
#include "sim/server.h"

#include <stdio.h>
#include <stdlib.h>

struct engine_slot {
    struct sim_settings settings;
    struct sim_server *server;
};

struct engines {
    struct simulation_options flags;
    struct options router; /* Where flags go that are not the command's. */
    struct process process;
    struct engine_slot *slots;
};

static bool read_arguments(struct engines *engines, int count, const char *const *arguments,
                           struct problem *problem)
{
    struct simulation_options *flags = &engines->flags;
    if (!simulation_options_read(&engines_flags, flags, &engines->router, count, arguments,
                                 problem))
        return false;
    if (!options_are_untouched(&engines->router))
        return problem_set(problem, "the engines take none of the router's flags; they choose free "
                                    "ports on 127.0.0.1");

    engines->slots = calloc((size_t)flags->engines, sizeof *engines->slots);
    if (!engines->slots)
        return problem_set(problem, "out of memory");
    for (size_t i = 0; i < (size_t)flags->engines; i++) {
        if (!engine_model_read(&engines->slots[i].settings, flags, i, 1, problem))
            return false;
    }
    return true;
}

static bool start(struct engines *engines, struct problem *problem)
{
    size_t count = (size_t)engines->flags.engines;
    for (struct engine_slot *slot = engines->slots; slot < engines->slots + count; slot++) {
        slot->server = sim_server_start(&engines->process.loop, &slot->settings, problem);
        if (!slot->server)
            return false;
        sim_server_batch_events(slot->server, (uint32_t)engines->flags.tokens_per_write);
    }

    for (size_t i = 0; i < count; i++)
        printf("%s%c", sim_server_url(engines->slots[i].server), i + 1 < count ? ' ' : '\n');
    fflush(stdout);
    return true;
}

static void stop(struct process *process)
{
    struct engines *engines = CONTAINER_OF(process, struct engines, process);
    for (size_t i = 0; i < (size_t)engines->flags.engines; i++)
        sim_server_stop(engines->slots[i].server);
}

static int serve(struct engines *engines)
{
    static const struct options quiet = {.log_level = "warning", .log_format = "text"};
    struct problem problem;
    process_init(&engines->process, &quiet, stop);
    if (!start(engines, &problem))
        process_exit(&engines->process, &problem);
    return process_run(&engines->process);
}

int command_engines(int count, const char *const *arguments)
{
    struct engines engines = {0};
    struct problem problem;
    int status = read_arguments(&engines, count, arguments, &problem)
                     ? serve(&engines)
                     : command_refuse(EXIT_USAGE, &problem);
    free(engines.slots);
    simulation_options_free(&engines.flags);
    options_free(&engines.router);
    return status;
}
