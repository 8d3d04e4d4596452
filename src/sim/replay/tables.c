/* A study as text, for a terminal and for programs. */
#include "sim/replay/study.h"

#include "base/json.h"

#include <inttypes.h>
#include <math.h>

static void write_told(const struct options *options, struct buffer *out)
{
    if (options->ttft_objective_s == 0 && options->tpot_objective_s == 0) {
        buffer_append_text(out, "Told to least_delay: no objective (--ttft-objective, "
                                "--tpot-objective).\n");
        return;
    }
    buffer_append_text(out, "Told to least_delay:");
    if (options->ttft_objective_s > 0)
        buffer_printf(out, " a first token within %g s%c", options->ttft_objective_s,
                      options->tpot_objective_s > 0 ? ',' : '.');
    if (options->tpot_objective_s > 0)
        buffer_printf(out, " %g ms for each later token.", 1000 * options->tpot_objective_s);
    buffer_append_byte(out, '\n');
}

/* `engines` is how many there are, or zero if that is the question. */
static void write_setting(const struct study *study, size_t engines, struct buffer *out)
{
    const struct experiment *experiment = &study->experiment;
    size_t count = trace_count(experiment->trace);
    if (experiment->sessions > 0)
        buffer_printf(out, "%s: %zu conversations at a time, measured from %g s to %g s",
                      study->source, experiment->sessions, experiment->window.start_s,
                      experiment->window.end_s);
    else
        buffer_printf(out, "%s: %zu requests over %.0f s", study->source, count,
                      trace_at(experiment->trace, count - 1)->arrival_s);
    buffer_append_text(out, ", on");
    if (engines > 0)
        buffer_printf(out, " %zu", engines);
    buffer_printf(out, " simulated engines of %" PRIu32 " KV tokens.\n",
                  experiment->engines[0].cache_tokens);
    buffer_printf(out,
                  "Scored: %g%% of requests must get a first token within %g s, and %g ms for "
                  "each later token.\n",
                  100 * experiment->scored.share, experiment->scored.ttft_s,
                  1000 * experiment->scored.tpot_s);
    write_told(experiment->options, out);
    if (study->findings[0].score.fates[FATE_TOO_LONG] > 0)
        buffer_printf(out,
                      "Requests that can never fit in a cache, and so miss the objective: %zu.\n",
                      study->findings[0].score.fates[FATE_TOO_LONG]);
}

static void write_tenant_rows(const struct experiment *experiment, const struct score *score,
                              struct buffer *out)
{
    for (size_t i = 0; experiment_has_tenants(experiment) && i < experiment->sender_count; i++) {
        const struct sender_score *sender = &score->senders[i];
        buffer_printf(out, "  %-18.*s%66.1f%% %15.2f %8zu\n",
                      SLICE_PRINT(experiment->senders[i].name), 100 * sender->within_objective,
                      sender->requests_per_s, sender->unserved);
    }
}

static void write_row(const struct finding *finding, struct buffer *out)
{
    const struct score *score = &finding->score;
    buffer_printf(out, "%-20.*s", SLICE_PRINT(finding->name));
    if (finding->capacity == CAPACITY_NONE) {
        buffer_printf(out, "%8s   (misses the objective even at speed %.2g)\n", "none",
                      score->speed);
        return;
    }
    buffer_printf(out, "%8.2f%c %7.1f%% %7.2f %7.2f %7.2f %7.2f %7.0f %7.0f %7.1f%% %6.2f",
                  score->speed, finding->capacity == CAPACITY_UNREACHED ? '+' : ' ',
                  100 * score->hit_rate, score->ttft_s.mean, score->ttft_s.p50, score->ttft_s.p90,
                  score->ttft_s.p99, 1000 * score->tpot_s.mean, 1000 * score->tpot_s.p90,
                  100 * score->within_objective, score->load_skew);
    buffer_printf(out, " %8.2f %8zu\n", score->requests_per_s,
                  score->requests - score->fates[FATE_SERVED]);
}

void study_write_table(const struct study *study, struct buffer *out)
{
    write_setting(study, study->experiment.engine_count, out);
    buffer_printf(out, "\n%38s %31s %15s %8s %6s %8s %8s\n", "hit",
                  "---- first token, seconds ----", "per token, ms", "within", "load", "served",
                  "not");
    buffer_printf(out, "%-20s%8s  %8s %7s %7s %7s %7s %7s %7s %8s %6s %8s %8s\n", "policy",
                  study->findings[0].capacity == CAPACITY_NOT_SOUGHT ? "speed" : "capacity", "rate",
                  "mean", "p50", "p90", "p99", "mean", "p90", "scored", "skew", "a second",
                  "served");
    for (size_t i = 0; i < study->count; i++) {
        write_row(&study->findings[i], out);
        write_tenant_rows(&study->experiment, &study->findings[i].score, out);
        if (study->experiment.is_autoscaled)
            buffer_printf(out, "  autoscaled on %.1f engine-hours\n",
                          study->findings[i].score.engine_hours);
    }

    /* These replay the trace in its own order, which a closed loop and tenants do not keep. */
    if (study->experiment.sessions > 0 || experiment_has_tenants(&study->experiment))
        return;
    buffer_printf(out, "%-30s%7.1f%%\n%-30s%7.1f%%\n", "one pooled cache",
                  100 * study->pooled_hit_rate, "an endless cache", 100 * study->endless_hit_rate);
}

static void write_spread(struct buffer *out, const char *name, const struct spread *spread)
{
    buffer_printf(out,
                  ",\"%s_mean_s\":%.6g,\"%s_p50_s\":%.6g,\"%s_p90_s\":%.6g,\"%s_p99_s\":%.6g,"
                  "\"%s_max_s\":%.6g",
                  name, spread->mean, name, spread->p50, name, spread->p90, name, spread->p99, name,
                  spread->max);
}

static void write_tenants(const struct experiment *experiment, const struct score *score,
                          struct buffer *out)
{
    for (size_t i = 0; i < experiment->sender_count; i++) {
        const struct sender_score *sender = &score->senders[i];
        buffer_append_text(out, i == 0 ? ",\"tenants\":[{\"name\":" : ",{\"name\":");
        json_write_string(out, experiment->senders[i].name);
        buffer_printf(out,
                      ",\"requests\":%zu,\"unserved\":%zu,\"within_objective\":%.6g,"
                      "\"requests_per_s\":%.6g,\"prefill_tokens_per_s\":%.6g,"
                      "\"output_tokens_per_s\":%.6g}",
                      sender->requests, sender->unserved, sender->within_objective,
                      sender->requests_per_s, sender->prefill_tokens_per_s,
                      sender->output_tokens_per_s);
    }
    buffer_append_byte(out, ']');
}

static void write_line(const struct study *study, const struct finding *finding, struct buffer *out)
{
    static const char *const capacities[] = {"not_sought", "found", "none", "unreached"};
    const struct experiment *experiment = &study->experiment;
    const struct score *score = &finding->score;

    buffer_append_text(out, "{\"policy\":");
    json_write_string(out, finding->name);
    buffer_printf(out, ",\"speed\":%.6g,\"capacity\":\"%s\",\"hit_rate\":%.6g",
                  finding->capacity == CAPACITY_NONE ? 0 : score->speed,
                  capacities[finding->capacity], score->hit_rate);
    write_spread(out, "ttft", &score->ttft_s);
    write_spread(out, "tpot", &score->tpot_s);
    buffer_printf(out,
                  ",\"within_objective\":%.6g,\"within_ttft\":%.6g,\"within_tpot\":%.6g,"
                  "\"load_skew\":%.6g,\"held_share\":%.6g,\"held_max_s\":%.6g,\"requests\":%zu,"
                  "\"refused\":%zu,\"abandoned\":%zu",
                  score->within_objective, score->within_ttft, score->within_tpot, score->load_skew,
                  score->held_share, score->held_max_s, score->requests,
                  score->fates[FATE_TOO_LONG] + score->fates[FATE_REFUSED],
                  score->fates[FATE_ABANDONED]);
    buffer_printf(out,
                  ",\"requests_per_s\":%.6g,\"goodput_requests_per_s\":%.6g,"
                  "\"goodput_prompt_tokens_per_s\":%.6g",
                  score->requests_per_s, score->good_requests_per_s, score->good_tokens_per_s);
    json_add_number(out, "engine_hours", score->engine_hours);
    if (experiment->sessions > 0) {
        buffer_printf(out, ",\"sessions\":%zu,\"conversations\":%zu", experiment->sessions,
                      score->conversations);
        write_spread(out, "conversation", &score->conversation_s);
    }
    if (experiment_has_tenants(experiment))
        write_tenants(experiment, score, out);
    buffer_printf(out,
                  ",\"scored_ttft_s\":%.6g,\"scored_tpot_s\":%.6g,\"pooled_hit_rate\":%.6g,"
                  "\"endless_hit_rate\":%.6g}\n",
                  experiment->scored.ttft_s, experiment->scored.tpot_s, study->pooled_hit_rate,
                  study->endless_hit_rate);
}

void study_write_json(const struct study *study, struct buffer *out)
{
    for (size_t i = 0; i < study->count; i++)
        write_line(study, &study->findings[i], out);
}

static void write_fleet(const struct fleet_size *size, struct buffer *out)
{
    if (size->engines > 0)
        buffer_printf(out, " %9zu", size->engines);
    else
        buffer_printf(out, " %9s", "none");
    buffer_printf(out, " %8.1f%% %7.1f%%", 100 * size->score.hit_rate,
                  100 * size->score.within_objective);
}

void plan_write_table(const struct study *study, struct buffer *out)
{
    write_setting(study, 0, out);
    buffer_printf(out, "\n%49s%29s\n%-20s", "------ as they are ------", "- with twice the cache -",
                  "policy");
    for (int half = 0; half < 2; half++)
        buffer_printf(out, " %9s %9s %8s", "engines", "hit rate", "within");
    buffer_append_byte(out, '\n');

    bool has_none = false;
    for (const struct finding *finding = study->findings; finding < study->findings + study->count;
         finding++) {
        buffer_printf(out, "%-20.*s", SLICE_PRINT(finding->name));
        write_fleet(&finding->fleet, out);
        write_fleet(&finding->fleet_with_double_cache, out);
        buffer_append_byte(out, '\n');
        has_none |= finding->fleet.engines == 0;
    }
    if (has_none)
        buffer_append_text(out, "\nnone: even the most engines that can be simulated miss the "
                                "objective.\nThe row shows how near they come.\n");
}

static void add_fleet(struct buffer *out, const struct fleet_size *size)
{
    json_add_number(out, "engines", size->engines > 0 ? (double)size->engines : (double)NAN);
    json_add_number(out, "hit_rate", size->score.hit_rate);
    json_add_number(out, "within_objective", size->score.within_objective);
}

void plan_write_json(const struct study *study, struct buffer *out)
{
    for (const struct finding *finding = study->findings; finding < study->findings + study->count;
         finding++) {
        buffer_append_byte(out, '{');
        json_add_text(out, "policy", finding->name);
        add_fleet(out, &finding->fleet);
        json_add_number(out, "scored_ttft_s", study->experiment.scored.ttft_s);
        json_add_number(out, "scored_tpot_s", study->experiment.scored.tpot_s);
        buffer_append_text(out, ",\"with_double_cache\":{");
        add_fleet(out, &finding->fleet_with_double_cache);
        buffer_append_text(out, "}}\n");
    }
}
