/* `kvroute calibrate`: asks one engine what it is, times it, and writes its profile. */
#include "app/commands.h"
#include "base/json.h"
#include "config/simulation.h"
#include "config/subcommands.h"
#include "monitor/engine_stats.h"
#include "net/tls_context.h"
#include "sim/calibration/calibration.h"

#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    ASSUMED_CONTEXT_TOKENS = 4096,
    REPLY_TOKENS_MIN = 256,
};

struct calibration {
    struct simulation_options flags;
    struct options router; /* Where flags go that are not the command's. */
    struct url url;
    struct stopwatch stopwatch;

    uint64_t context_tokens; /* Zero if the engine does not say, as is each part of `cache`. */
    struct cache_stats cache;
    struct timings timings;
    struct fit fit;
};

static bool read_arguments(struct calibration *calibration, int count, const char *const *arguments,
                           struct problem *problem)
{
    if (count == 0 || arguments[0][0] == '-')
        return problem_set(problem, "calibrate takes an engine's URL first, and then its flags");
    if (!url_parse(slice_of(arguments[0]), &calibration->url, problem) ||
        !simulation_options_read(&calibration_flags, &calibration->flags, &calibration->router,
                                 count - 1, arguments + 1, problem))
        return false;
    if (!options_are_untouched(&calibration->router))
        return problem_set(problem, "calibrate takes none of the router's flags; it reads the "
                                    "engine's key from VLLM_API_KEY");

    const char *key = getenv("VLLM_API_KEY");
    calibration->stopwatch.url = &calibration->url;
    calibration->stopwatch.bearer = key && *key ? key : NULL;
    return !calibration->stopwatch.bearer || slice_is_word(slice_of(key)) ||
           problem_set(problem, "VLLM_API_KEY holds a space or a character that is not printable");
}

static bool choose_model(struct calibration *calibration, struct slice page,
                         struct problem *problem)
{
    const char *wanted = calibration->flags.model;
    struct json listing, card;
    json_parse(page, &listing, NULL);
    for (struct json_cursor at = json_items(json_get(listing, "data"));
         json_next_item(&at, &card);) {
        struct json name = json_get(card, "id");
        if (json_type(name) != JSON_STRING || (wanted && !json_string_is(name, wanted)))
            continue;
        buffer_append(&calibration->stopwatch.model, json_text(name));
        json_to_unsigned(json_get(card, "max_model_len"), &calibration->context_tokens);
        return true;
    }
    return problem_set(problem, "%s lists no model%s%s in /v1/models", calibration->url.text,
                       wanted ? " named " : "", wanted ? wanted : "");
}

static bool read_models(struct calibration *calibration, struct buffer *page,
                        struct problem *problem)
{
    struct stopwatch *stopwatch = &calibration->stopwatch;
    int status = stopwatch_get(stopwatch, "/v1/models", page);
    if (status == 401 || status == 403)
        return problem_set(problem, "%s %s VLLM_API_KEY", calibration->url.text,
                           stopwatch->bearer ? "refuses the key in" : "needs its key in");
    if (status != 0 && status != 200)
        return problem_set(problem, "%s is not an engine that is ready: /v1/models gives %d",
                           calibration->url.text, status);
    return status != 0 && choose_model(calibration, buffer_slice(page), problem);
}

/* An engine with no metrics can still be timed. Of data-parallel ranks, the first stands for all.
 */
static bool read_metrics(struct calibration *calibration, struct buffer *page,
                         struct problem *problem)
{
    struct engine_stats stats;
    buffer_clear(page);
    int status = stopwatch_get(&calibration->stopwatch, "/metrics", page);
    if (status != 200)
        return status != 0;
    if (slice_find(buffer_slice(page), SLICE("\nkvroute_")))
        return problem_set(problem, "%s is a router; give the URL of one of its engines",
                           calibration->url.text);

    engine_stats_read(buffer_slice(page), &stats);
    calibration->cache = stats.rank_count > 1 ? stats.of_rank[0] : stats.total;
    if (stats.rank_count > 1)
        buffer_printf(&calibration->stopwatch.header, "x-data-parallel-rank: 0\r\n");
    double requests = stats.total.running + stats.total.waiting;
    return requests == 0 ||
           problem_set(problem, "%s is not idle: it has %.0f requests, so drain it first",
                       calibration->url.text, requests);
}

/* A prompt must leave room for its reply, and several must fit in the cache together. */
static double longest_prompt_tokens(const struct calibration *calibration)
{
    double asked = (double)calibration->flags.prompt_tokens_max;
    double tokens = asked > 0 ? asked : CALIBRATION_PROMPT_TOKENS_MAX;
    double context = (double)calibration->context_tokens;
    if (context == 0 && asked == 0)
        context = ASSUMED_CONTEXT_TOKENS;
    if (context > 0)
        tokens = MIN(tokens, context - MAX(context / 8, REPLY_TOKENS_MIN));
    if (calibration->cache.cache_tokens > 0)
        tokens = MIN(tokens, calibration->cache.cache_tokens / (CALIBRATION_REPLIES + 1) -
                                 REPLY_TOKENS_MIN);
    return tokens;
}

static void show_progress(const char *what, struct timing timing)
{
    fprintf(stderr, "%-8s%7.0f tokens %9.1f ms\n", what, timing.tokens, 1000 * timing.time_s);
}

/* Leaves a failure in the stopwatch's problem. */
static bool measure(struct calibration *calibration)
{
    struct stopwatch *stopwatch = &calibration->stopwatch;
    struct problem *problem = &stopwatch->problem;
    struct buffer page = {0};
    bool is_known =
        read_models(calibration, &page, problem) && read_metrics(calibration, &page, problem);
    json_done();
    buffer_free(&page);
    if (!is_known)
        return false;

    double tokens = longest_prompt_tokens(calibration);
    if (tokens < CALIBRATION_PROMPT_TOKENS_MIN)
        return problem_set(problem, "the context or the cache of %s is too small to time it",
                           calibration->url.text);
    fprintf(stderr, "Timing %.*s at %s, with prompts of up to %.0f tokens.\n",
            SLICE_PRINT(buffer_slice(&stopwatch->model)), calibration->url.text, tokens);
    return calibration_measure(stopwatch, (uint32_t)tokens, show_progress, &calibration->timings) &&
           (calibration_fit(&calibration->timings, &calibration->fit) ||
            problem_set(problem, "%s took no longer over longer prompts, so no profile fits it",
                        calibration->url.text));
}

static void write_comparison(struct buffer *out, const char *what, struct timing timing,
                             double modelled_s)
{
    buffer_printf(out, "# %-30s%8.0f %10.1f %10.1f\n", what, timing.tokens, 1000 * timing.time_s,
                  1000 * modelled_s);
}

static void write_profile(const struct calibration *calibration, struct buffer *out)
{
    const struct fit *fit = &calibration->fit;
    const struct sim_settings *settings = &fit->settings;
    buffer_append_text(out, "# An engine's profile, for --profile in kvroute simulate, plan and "
                            "engines.\n");
    if (calibration->cache.cache_tokens > 0)
        buffer_printf(out, "kv-tokens: %.0f\n", calibration->cache.cache_tokens);
    else
        buffer_append_text(out, "# The engine does not give its cache's size: add kv-tokens.\n");
    if (calibration->cache.host_tokens > 0)
        buffer_printf(out, "offload-tokens: %.0f\n", calibration->cache.host_tokens);
    buffer_printf(out, "prefill-rate: %.0f\n", MAX(settings->prefill_tokens_per_s, 1));
    if (settings->prefill_length_weight > 0)
        buffer_printf(out, "attention-tokens: %.0f\n", ceil(1 / settings->prefill_length_weight));
    buffer_printf(out, "step-time: %.3fms\ncontext-time: %.3fms\nstep-tokens: %" PRIu32 "\n",
                  MAX(1e3 * settings->step_s, 0.001), 1e9 * settings->context_token_s,
                  settings->step_tokens_max);

    const struct timings *timings = &calibration->timings;
    buffer_printf(out, "\n# %-30s%8s %10s %10s\n", "Times, in milliseconds", "tokens", "measured",
                  "modelled");
    for (size_t i = 0; i < timings->prefill_count; i++)
        write_comparison(out, "First token of a prompt", timings->prefills[i],
                         fit_prefill_s(fit, timings->prefills[i].tokens));
    for (size_t i = 0; i < COUNT_OF(timings->decodes); i++)
        write_comparison(out, "Later token, with a context", timings->decodes[i],
                         fit_step_s(fit, timings->decodes[i].tokens));
    buffer_printf(out,
                  "# First tokens include %.1f ms outside the steps, which is not simulated.\n",
                  1000 * fit->overhead_s);
}

static int calibrate(struct calibration *calibration, int count, const char *const *arguments)
{
    struct problem problem = {"out of memory"};
    if (!read_arguments(calibration, count, arguments, &problem))
        return command_refuse(EXIT_USAGE, &problem);
    if (!command_trust(&calibration->url, &problem) || !stopwatch_open(&calibration->stopwatch))
        return command_refuse(EXIT_FAILURE, &problem);

    signal(SIGPIPE, SIG_IGN);
    bool is_measured = measure(calibration);
    stopwatch_close(&calibration->stopwatch);
    if (!is_measured)
        return command_refuse(EXIT_FAILURE, &calibration->stopwatch.problem);

    /* The profile is printed in any case, so that a file that cannot be saved does not lose it. */
    struct buffer profile = {0};
    write_profile(calibration, &profile);
    const char *path = calibration->flags.output_path;
    bool is_saved = !path || command_save(&profile, path, &problem);
    int status = command_print(&profile);
    return is_saved ? status : command_refuse(EXIT_FAILURE, &problem);
}

int command_calibrate(int count, const char *const *arguments)
{
    struct calibration calibration = {0};
    int status = calibrate(&calibration, count, arguments);
    tls_context_destroy(calibration.url.tls_context);
    simulation_options_free(&calibration.flags);
    options_free(&calibration.router);
    return status;
}
