#include "app/simulation.h"

#include "app/commands.h"
#include "app/engine_model.h"
#include "config/subcommands.h"
#include "sim/replay/baselines.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static const struct objective usual_objective = {.ttft_s = 5, .tpot_s = 0.1};
static const double usual_closed_loop_s = 3600;

enum {
    REQUESTS_PER_ENGINE = 500,
    REQUESTS_MIN = 3000
};

static bool is_same_file(const char *path, const char *other_path)
{
    struct stat file;
    struct stat other;
    return path && other_path && stat(path, &file) == 0 && stat(other_path, &other) == 0 &&
           file.st_dev == other.st_dev && file.st_ino == other.st_ino;
}

static bool check_flags(const struct simulation *simulation, struct problem *problem)
{
    const struct simulation_options *flags = &simulation->flags;
    if (!flags->trace_path == !flags->workload)
        return problem_set(problem, "give either --trace FILE, or --workload with one of "
                                    "shared_prompts, agent_loops, hot_prefix, no_reuse, "
                                    "mixed_speed, coding_agents and quiet_chats");
    if (is_same_file(flags->report_path, flags->trace_path))
        return problem_set(problem, "--report would overwrite the trace, %s", flags->trace_path);
    if (flags->finds_capacity && flags->speed != 1)
        return problem_set(problem, "--find-capacity chooses the speed, so leave out --speed");
    if (flags->finds_capacity && flags->sessions > 0)
        return problem_set(problem, "--find-capacity needs arrivals that keep their times, so "
                                    "leave out --sessions");
    if (flags->swing > 1 && (flags->sessions > 0 || flags->tenants.count > 0))
        return problem_set(problem, "--swing needs arrivals that keep their times, so leave out "
                                    "--sessions and --tenant");
    if (flags->duration_s > 0 && flags->duration_s <= flags->warmup_s)
        return problem_set(problem, "--duration includes the warm-up, so it must be longer than "
                                    "--warmup");
    if (options_path(&simulation->router))
        return problem_set(problem,
                           "simulate reads no settings file; give the settings of %s that "
                           "bear on placement as flags",
                           options_path(&simulation->router));
    if (simulation->router.engine_requests_max > 0)
        return problem_set(problem, "--max-engine-requests is not simulated; --max-running is");
    return true;
}

static bool add_policy(struct study *study, struct slice name, bool is_autoscaled,
                       struct problem *problem)
{
    if (study->count == STUDY_POLICIES_MAX)
        return problem_set(problem, "--policy takes at most %d names", STUDY_POLICIES_MAX);
    if (slice_starts_with(name, "disaggregated_prefill"))
        return problem_set(problem, "--policy: split fleets are not simulated");
    const struct policy *policy = baseline_or_policy_find(name, problem);
    if (is_autoscaled && policy == &baseline_session_gate)
        return problem_set(problem, "--policy: %.*s cannot go with --autoscale", SLICE_PRINT(name));
    study->findings[study->count++] = (struct finding){name, policy};
    return policy || problem_set(problem, "--policy: %s", problem->message);
}

static bool read_policies(struct simulation *simulation, struct problem *problem)
{
    const struct options *router = &simulation->router;
    struct slice rest = slice_of(router->policy ? router->policy : simulation->usual_policies);
    do {
        if (!add_policy(&simulation->study, slice_trim(slice_cut(&rest, ',')),
                        simulation->flags.is_autoscaled, problem))
            return false;
    } while (rest.length > 0);
    return true;
}

static bool describe_engines(struct simulation *simulation, struct problem *problem)
{
    const struct simulation_options *flags = &simulation->flags;
    simulation->engines = calloc(SIMULATED_ENGINES_MAX, sizeof *simulation->engines);
    if (!simulation->engines)
        return problem_set(problem, "out of memory");

    for (size_t i = 0; i < SIMULATED_ENGINES_MAX; i++) {
        double speed = simulation->workload ? workload_engine_speed(simulation->workload, i) : 1;
        if (!engine_model_read(&simulation->engines[i], flags, i, speed, problem))
            return false;
    }
    return true;
}

static double first_given(double scored_s, double told_s, double usual_s)
{
    if (scored_s > 0)
        return scored_s;
    return told_s > 0 ? told_s : usual_s;
}

static struct window window_of(const struct simulation_options *flags)
{
    bool is_endless = flags->sessions > 0 || flags->tenants.count > 0;
    double usual_end_s = is_endless ? flags->warmup_s + usual_closed_loop_s : INFINITY;
    return (struct window){flags->warmup_s,
                           flags->duration_s > 0 ? flags->duration_s : usual_end_s};
}

static bool read_senders(const struct simulation_options *flags, struct experiment *experiment,
                         struct problem *problem)
{
    if (flags->tenants.count > SENDERS_MAX)
        return problem_set(problem, "--tenant may be given at most %d times", SENDERS_MAX);
    experiment->sender_count = MAX(flags->tenants.count, 1);

    size_t timed = 0;
    for (size_t i = 0; i < experiment->sender_count; i++) {
        struct sender *sender = &experiment->senders[i];
        *sender = (struct sender){.weight = 1, .speed = 1};
        if (flags->tenants.count > 0 &&
            !sender_parse(sender, slice_of(flags->tenants.items[i]), problem))
            return false;
        if (sender->sessions == 0 || sender->is_batch)
            sender->sessions = sender->is_batch ? 0 : (size_t)flags->sessions;
        experiment->sessions += sender->sessions;
        timed += sender->sessions == 0 && !sender->is_batch;
    }
    if (experiment->sessions > 0 && (timed > 0 || flags->finds_capacity))
        return problem_set(problem, "a tenant with sessions= needs every other tenant to have "
                                    "sessions= or batch too, and cannot go with --find-capacity");
    return true;
}

static bool read_arguments(struct simulation *simulation, int count, const char *const *arguments,
                           struct problem *problem)
{
    const struct simulation_options *flags = &simulation->flags;
    struct options *router = &simulation->router;
    if (!simulation_options_read(simulation->table, &simulation->flags, router, count, arguments,
                                 problem) ||
        !check_flags(simulation, problem) || !read_policies(simulation, problem) ||
        !options_complete_for_simulation(router, count, arguments, problem))
        return false;

    if (!router->trusts_cache_tokens)
        router->engine_cache_tokens = MAX(flags->kv_tokens, flags->offload_tokens);
    if (flags->workload)
        simulation->workload = workload_find(flags->workload);
    if (!describe_engines(simulation, problem))
        return false;

    simulation->study.source = flags->workload ? flags->workload : flags->trace_path;
    simulation->study.experiment = (struct experiment){
        .trace = &simulation->trace,
        .engines = simulation->engines,
        .engine_count = (size_t)flags->engines,
        .is_autoscaled = flags->is_autoscaled,
        .engine_start_s = flags->engine_start_s,
        .options = router,
        .scored.ttft_s =
            first_given(flags->score_ttft_s, router->ttft_objective_s, usual_objective.ttft_s),
        .scored.tpot_s =
            first_given(flags->score_tpot_s, router->tpot_objective_s, usual_objective.tpot_s),
        .scored.share = flags->score_share,
        .has_feed = flags->has_feed,
        .streamed_share = flags->streamed_share,
        .seed = (uint64_t)flags->seed,
        .token_error = flags->token_error,
        .ignores_tenants = flags->ignores_tenants,
        .window = window_of(flags),
        .patience_s = flags->patience_s,
        .impatient_share = flags->impatient_share,
    };
    return read_senders(flags, &simulation->study.experiment, problem);
}

/* Models seldom share engines, so a fleet for all of them together is seldom what is wanted. */
static void warn_of_models(const struct trace *trace)
{
    struct slice rest = buffer_slice(&trace->models);
    struct slice first = rest.length > 0 ? buffer_next_slice(&rest) : NO_SLICE;
    if (trace->model || rest.length == 0)
        return;
    fprintf(stderr,
            "kvroute: every engine here serves every model; to replay one, give "
            "--trace-model with %.*s",
            SLICE_PRINT(first));
    while (rest.length > 0) {
        struct slice model = buffer_next_slice(&rest);
        fprintf(stderr, " or %.*s", SLICE_PRINT(model));
    }
    fputc('\n', stderr);
}

/* Such a time could also be milliseconds of a router that has run for weeks, so it is no error. */
static void warn_of_seconds(const struct trace *trace)
{
    static const double year_2020_s = 1.58e9;
    static const double year_2050_s = 2.52e9;
    for (size_t i = 0; i < trace_count(trace); i++) {
        double timestamp = 1000 * trace_at(trace, i)->arrival_s;
        if (timestamp < year_2020_s || timestamp > year_2050_s)
            return;
    }
    fputs("kvroute: 'timestamp' is read as milliseconds, but this trace's look like seconds since "
          "1970\n",
          stderr);
}

static bool load_requests(struct simulation *simulation, struct problem *problem)
{
    const struct simulation_options *flags = &simulation->flags;
    struct trace *trace = &simulation->trace;
    size_t engines = (size_t)flags->engines;
    size_t count = (size_t)flags->requests;
    trace->block_tokens = (uint32_t)flags->block_tokens;
    trace->model = flags->trace_model;

    if (simulation->workload) {
        count = count > 0 ? count : MAX(REQUESTS_PER_ENGINE * engines, REQUESTS_MIN);
        workload_generate(simulation->workload, trace, count, engines, (uint64_t)flags->seed);
    } else if (!trace_read(trace, flags->trace_path, problem)) {
        return false;
    }

    warn_of_models(trace);
    warn_of_seconds(trace);
    if (trace->left_out > 0)
        fprintf(stderr, "kvroute: background and over-quota requests are left out: %zu\n",
                trace->left_out);

    count = count > 0 ? count : SIZE_MAX;
    if (simulation->study.experiment.sessions > 0)
        return trace_finish_closed(trace, count, problem);
    if (!trace_finish(trace, count, problem))
        return false;
    if (flags->swing > 1)
        trace_swing(trace, flags->swing);
    return true;
}

static void show_progress(const struct finding *finding, size_t engines, double speed)
{
    fprintf(stderr, "\r\033[KReplaying under %.*s on %zu engines at speed %.3g",
            SLICE_PRINT(finding->name), engines, speed);
}

int simulation_run(struct simulation *simulation, int count, const char *const *arguments,
                   bool (*investigate)(struct simulation *simulation))
{
    struct problem problem;
    if (!read_arguments(simulation, count, arguments, &problem))
        return command_refuse(EXIT_USAGE, &problem);
    if (!load_requests(simulation, &problem))
        return command_refuse(EXIT_FAILURE, &problem);

    simulation->study.progress = isatty(STDERR_FILENO) ? show_progress : NULL;
    bool done = investigate(simulation);
    if (simulation->study.progress)
        fputs("\r\033[K", stderr);
    return done ? EXIT_SUCCESS : command_refuse(EXIT_FAILURE, &(struct problem){"out of memory"});
}

void simulation_free(struct simulation *simulation)
{
    trace_free(&simulation->trace);
    free(simulation->engines);
    simulation_options_free(&simulation->flags);
    options_free(&simulation->router);
}
