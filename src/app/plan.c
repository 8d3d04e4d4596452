/* `kvroute plan`: finds how many engines each policy needs, and prints it. */
#include "app/commands.h"
#include "app/simulation.h"

#include <stdlib.h>

/* The baselines are left out, since no router can be run with them. */
static const char usual_policies[] =
    "least_delay,cache_aware,loadaware,kvaware,prefixaware,roundrobin";

static bool size_fleets(struct simulation *simulation)
{
    return study_fleets(&simulation->study, simulation->flags.speed, SIMULATED_ENGINES_MAX);
}

int command_plan(int count, const char *const *arguments)
{
    struct simulation simulation = {&plan_flags, usual_policies};
    int status = simulation_run(&simulation, count, arguments, size_fleets);
    if (status == EXIT_SUCCESS) {
        struct buffer text = {0};
        (simulation.flags.prints_json ? plan_write_json : plan_write_table)(&simulation.study,
                                                                            &text);
        status = command_print(&text);
    }
    simulation_free(&simulation);
    return status;
}
