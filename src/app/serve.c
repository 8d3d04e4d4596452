/* What `kvroute` does without a subcommand. */
#include "app/commands.h"
#include "app/process.h"
#include "app/service.h"
#include "policy/selection.h"

#include <stdlib.h>

struct serving {
    struct process process;
    struct service *service;
};

int command_read_options(struct options *options, int count, const char *const *arguments)
{
    struct problem problem;
    if (!options_read_arguments(options, count, arguments, &problem))
        return command_refuse(EXIT_USAGE, &problem);
    if (!options_complete(options, &problem))
        return command_refuse(EXIT_FAILURE, &problem);

    struct policy_selection policies;
    return policy_selection_read(&policies, options, &problem)
               ? 0
               : command_refuse(EXIT_USAGE, &problem);
}

static void on_opened(void *owner, const struct problem *problem)
{
    if (problem)
        process_exit(owner, problem);
}

static void stop(struct process *process)
{
    service_stop(CONTAINER_OF(process, struct serving, process)->service);
}

static void on_drained(void *owner)
{
    process_exit(owner, NULL);
}

static void drain(struct process *process)
{
    service_drain(CONTAINER_OF(process, struct serving, process)->service, on_drained);
}

static void reload(struct process *process)
{
    service_reload(CONTAINER_OF(process, struct serving, process)->service);
}

static int serve(const struct options *options)
{
    struct serving serving;
    struct process *process = &serving.process;
    struct problem problem;

    process_init(process, options, stop);
    process_handle_signals(process, drain, reload);
    serving.service = service_start(&process->loop, options, on_opened, process, &problem);
    if (!serving.service)
        process_exit(process, &problem);
    return process_run(process);
}

int command_serve(int count, const char *const *arguments)
{
    struct options options = {0};
    int status = command_read_options(&options, count, arguments);
    if (status == 0)
        status = serve(&options);
    options_free(&options);
    return status;
}
