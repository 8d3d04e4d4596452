/* The flags of `kvroute simulate`, `plan`, `engines`, `demo` and `calibrate`. Rows are as in
 * table.h. */
#pragma once

#include "config/completion.h"

enum {
    SIMULATED_ENGINES_MAX = 1024
};

/* clang-format off */
#define STUDY_OPTIONS(X) \
    X(toggle, finds_capacity, "find-capacity", NULL, \
      "Find the highest --speed at which each policy meets --score-ttft and --score-tpot.") \
    X(toggle, is_autoscaled, "autoscale", NULL, \
      "Follow kvroute_engines_needed. The fleet begins at --engines, which is also its limit.") \
    X(seconds, engine_start_s, "engine-start-time", "2m", \
      "An engine that --autoscale adds takes this long to start.") \
    X(text, report_path, "report", NULL, "Also draw latency against load, in this HTML file.")

#define REPLAY_OPTIONS(X) \
    X(text, trace_path, "trace", NULL, \
      "Replay this Mooncake trace, kv-cache-tester conversation, or folder of such files.") \
    X(text, trace_model, "trace-model", NULL, "Replay only the trace's lines for this model.") \
    X(choice, workload, "workload", NULL, "Generate requests instead of replaying a trace.", \
      .choices = "shared_prompts,agent_loops,hot_prefix,no_reuse,mixed_speed,coding_agents," \
                 "quiet_chats") \
    X(integer, requests, "requests", NULL, \
      "Replay at most this many requests, or generate this many. The default generates 500 for " \
      "each engine, and at least 3,000.", .minimum = 1, .maximum = 1e7) \
    X(integer, seed, "seed", "1", "Seed the workload and the policies' random choices.") \
    X(number, speed, "speed", "1", \
      "Make requests arrive this many times faster. With --sessions, it divides the pauses.", \
      .minimum = 1e-3, .maximum = 1e6) \
    X(number, swing, "swing", "1", \
      "Make the load rise and fall once. It begins and ends this many times lower than --speed.", \
      .minimum = 1, .maximum = 100) \
    X(integer, sessions, "sessions", NULL, \
      "Keep this many conversations going. Each sends its next turn when the last reply has " \
      "ended and its pause has passed.", .minimum = 1, .maximum = 1e6) \
    X(words, tenants, "tenant", NULL, \
      "Add a tenant that sends its own copy of the requests, as " \
      "NAME[,weight=W][,speed=S][,sessions=N][,batch], where batch makes an endless batch job. " \
      "Up to eight are allowed.") \
    X(toggle, ignores_tenants, "ignore-tenants", NULL, \
      "Send the tenants' requests, but do not tell the router whose they are.") \
    X(seconds, warmup_s, "warmup", NULL, "Measure nothing before this time.") \
    X(seconds, duration_s, "duration", NULL, \
      "Measure nothing after this time, which includes the warm-up. With --sessions or " \
      "--tenant it is an hour after the warm-up unless given.", .minimum = 1e-3, .maximum = 1e7) \
    X(seconds, patience_s, "patience", NULL, \
      "Clients give up on a request that has not ended after this long.", .minimum = 1e-6) \
    X(number, impatient_share, "impatient", "1", "Apply --patience to this share of requests.", \
      .maximum = 1) \
    X(number, token_error, "token-error", "1", \
      "Make the router estimate prompts at this multiple of their true tokens.", \
      .minimum = 0.1, .maximum = 4) \
    X(seconds, score_ttft_s, "score-ttft", NULL, \
      "Judge results by this time to first token, which no policy is told. The default is " \
      "--ttft-objective, or else 5s.", .minimum = 1e-6) \
    X(seconds, score_tpot_s, "score-tpot", NULL, \
      "Judge results by this mean time for each later token. The default is --tpot-objective, " \
      "or else 100ms.", .minimum = 1e-6) \
    X(number, score_share, "score-share", "0.9", \
      "Require this share of requests to meet --score-ttft and --score-tpot.", \
      .minimum = 0.01, .maximum = 1) \
    X(toggle, has_feed, "feed", NULL, \
      "Give every policy an exact feed of the caches. kvaware and loadaware always have one.") \
    X(number, streamed_share, "streamed", "1", \
      "Stream this share of replies, so that the router sees their tokens.", .maximum = 1) \
    X(toggle, prints_json, "json", NULL, "Print a line of JSON for each policy, and no table.")

#define MODEL_OPTIONS(X) \
    X(text, profile_path, "profile", NULL, \
      "Take defaults for the flags below from this file, which kvroute calibrate writes.") \
    X(integer, engines, "engines", "8", \
      "Simulate this many engines. A plan searches from this number, and sizes a --workload for " \
      "it.", .minimum = 1, .maximum = SIMULATED_ENGINES_MAX) \
    X(list, engine_speeds, "engine-speeds", NULL, \
      "Give the engines these relative speeds, such as 1,0.5. The list repeats.") \
    X(integer, kv_tokens, "kv-tokens", "1000000", \
      "Give each engine this much KV cache. The router is told, unless --engine-cache-tokens is " \
      "given.", .minimum = 1, .maximum = 1e9) \
    X(integer, offload_tokens, "offload-tokens", NULL, \
      "Give each engine a slower cache tier of this size, such as CPU memory.", .maximum = 1e9) \
    X(integer, block_tokens, "block-tokens", "512", \
      "Put this many tokens in each block of the trace and caches.", \
      .minimum = 1, .maximum = 65536) \
    X(number, prefill_tokens_per_s, "prefill-rate", "12000", \
      "Compute this many prompt tokens a second.", .minimum = 1) \
    X(integer, attention_tokens, "attention-tokens", NULL, \
      "Make a prompt's token at this position take twice as long as its first. Otherwise all " \
      "take the same time.", .minimum = 1) \
    X(seconds, step_s, "step-time", "12ms", \
      "Make each step take this long, however little it carries.", .minimum = 1e-6) \
    X(seconds, context_s, "context-time", "30ms", \
      "Add this to a step for each million tokens of decoding requests' context.") \
    X(integer, step_tokens_max, "step-tokens", "2048", "Put at most this many tokens in a step.", \
      .minimum = 1) \
    X(integer, running_max, "max-running", "256", "Run at most this many requests on an engine.", \
      .minimum = 1)

#define SERVER_OPTIONS(X) \
    X(integer, tokens_per_write, "stream-interval", "1", \
      "After a stream's first event, send this many in each write.", .minimum = 1)

#define DEMO_OPTIONS(X) \
    X(toggle, once, "once", NULL, "Exit after the comparison.") \
    X(toggle, split, "split", NULL, "Two engines prefill and two decode. No agents are played.") \
    X(toggle, no_agents, "no-agents", NULL, "Skip the agents, and play only the chats.") \
    X(toggle, no_traffic, "no-traffic", NULL, "Send no more chats after the comparison.")

#define CALIBRATION_OPTIONS(X) \
    X(text, output_path, "output", NULL, "Also save the profile in this file.") \
    X(text, model, "model", NULL, "Time this model instead of the first one listed.") \
    X(integer, prompt_tokens_max, "longest-prompt", NULL, \
      "Send prompts of at most this many tokens. The engine's context and cache may allow " \
      "fewer.", .minimum = 512, .maximum = 131072)

#define SIMULATION_OPTIONS(X) \
    STUDY_OPTIONS(X) REPLAY_OPTIONS(X) MODEL_OPTIONS(X) SERVER_OPTIONS(X) DEMO_OPTIONS(X) \
    CALIBRATION_OPTIONS(X)
/* clang-format on */

/* Those without a default are zero unless given. */
struct simulation_options {
#define AS_FIELD(kind, field, ...) option_##kind field;
    SIMULATION_OPTIONS(AS_FIELD)
#undef AS_FIELD
};

/* The first three share the model's flags. */
extern const struct option_table simulation_flags, plan_flags, engines_flags, demo_flags,
    calibration_flags;

/* Both start as all zeros. Flags that are not in `table` go to `router`. */
bool simulation_options_read(const struct option_table *table, struct simulation_options *options,
                             struct options *router, int count, const char *const *arguments,
                             struct problem *problem);
void simulation_options_free(struct simulation_options *options);

/* As options_write_help and options_describe. */
void simulation_options_write_help(struct buffer *out);
void simulation_options_describe(struct buffer *out);
