/* What `kvroute` does without a subcommand. */
#include "app/commands.h"
#include "app/process.h"
#include "app/reload.h"
#include "policy/selection.h"

#include <stdlib.h>

struct serving {
    struct process process;
    struct reloader reloader;
    struct service *service;
};

static int refuse_setting(const struct options *options, int status, struct problem *problem)
{
    options_locate(options, problem);
    return command_refuse(status, problem);
}

int command_read_options(struct options *options, int count, const char *const *arguments)
{
    struct problem problem;
    if (!options_read_arguments(options, count, arguments, &problem))
        return command_refuse(EXIT_USAGE, &problem);
    if (!options_read_file(options, &problem))
        return command_refuse(EXIT_FAILURE, &problem);
    if (!options_complete(options, &problem))
        return refuse_setting(options, EXIT_FAILURE, &problem);

    struct policy_selection policies;
    if (!policy_selection_read(&policies, options, &problem))
        return refuse_setting(options, EXIT_USAGE, &problem);
    return 0;
}

static void on_opened(void *owner, const struct problem *problem)
{
    if (problem)
        process_exit(owner, problem);
}

static void stop(struct process *process)
{
    struct serving *serving = CONTAINER_OF(process, struct serving, process);
    reloader_stop(&serving->reloader);
    service_stop(serving->service);
}

static void on_drained(void *owner)
{
    process_exit(owner, NULL);
}

static void drain(struct process *process)
{
    struct serving *serving = CONTAINER_OF(process, struct serving, process);
    reloader_stop(&serving->reloader);
    service_drain(serving->service, on_drained);
}

static void reload(struct process *process)
{
    struct serving *serving = CONTAINER_OF(process, struct serving, process);
    service_reopen_files(serving->service);
    reloader_run(&serving->reloader);
}

static void start(struct serving *serving, const struct options *options)
{
    struct process *process = &serving->process;
    struct problem problem;

    process_handle_signals(process, drain, reload);
    if (reloader_start(&serving->reloader, &process->loop, &problem))
        serving->service = service_start(&process->loop, options, on_opened, process, &problem);
    serving->reloader.service = serving->service;
    if (!serving->service) {
        options_locate(options, &problem);
        process_exit(process, &problem);
    }
}

int command_serve(int count, const char *const *arguments)
{
    struct options options = {0};
    int status = command_read_options(&options, count, arguments);
    if (status == 0) {
        struct serving serving = {.reloader = {&options, NULL, count, arguments}};
        if (process_init(&serving.process, &options, stop))
            start(&serving, &options);
        status = process_run(&serving.process);
    }
    options_free(&options);
    return status;
}
