/* `kvroute simulate`: compares policies on one fleet, and prints what it found. */
#include "app/commands.h"
#include "app/simulation.h"

#include <stdlib.h>

static const char usual_policies[] = "least_delay,cache_aware,loadaware,kvaware,prefixaware,"
                                     "roundrobin,block_cost,block_cost_tuned,product,"
                                     "weighted_scores,affinity_then_load";

static bool compare_policies(struct simulation *simulation)
{
    const struct simulation_options *flags = &simulation->flags;
    struct study *study = &simulation->study;
    return study_ceilings(study) &&
           (flags->finds_capacity ? study_capacities(study)
                                  : study_at_speed(study, flags->speed)) &&
           (!flags->report_path || study_curves(study));
}

/* The figures come first, so that a report that cannot be saved does not lose them. */
static int print_findings(const struct simulation *simulation)
{
    const struct simulation_options *flags = &simulation->flags;
    struct buffer text = {0};
    (flags->prints_json ? study_write_json : study_write_table)(&simulation->study, &text);
    int status = command_print(&text);
    if (!flags->report_path)
        return status;

    struct problem problem;
    study_write_report(&simulation->study, &text);
    if (!command_save(&text, flags->report_path, &problem))
        status = command_refuse(EXIT_FAILURE, &problem);
    buffer_free(&text);
    return status;
}

int command_simulate(int count, const char *const *arguments)
{
    struct simulation simulation = {&simulation_flags, usual_policies};
    int status = simulation_run(&simulation, count, arguments, compare_policies);
    if (status == EXIT_SUCCESS)
        status = print_findings(&simulation);
    simulation_free(&simulation);
    return status;
}
