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
      "Search for each policy's highest speed that meets the scored objective.") \
    X(text, report_path, "report", NULL, "Also draw latency against load, in this HTML file.")

#define REPLAY_OPTIONS(X) \
    X(text, trace_path, "trace", NULL, \
      "The requests to replay: a file in the Mooncake format, or a conversation of " \
      "kv-cache-tester, or a folder of such files.") \
    X(text, trace_model, "trace-model", NULL, \
      "Replay only the lines of the trace that have this as their 'model'.") \
    X(choice, workload, "workload", NULL, "Generated requests, in place of a trace.", \
      .choices = "shared_prompts,agent_loops,hot_prefix,no_reuse,mixed_speed,coding_agents," \
                 "quiet_chats") \
    X(integer, requests, "requests", NULL, \
      "How many to generate (500 for each engine, and at least 3,000), or the most to replay.", \
      .minimum = 1, .maximum = 1e7) \
    X(integer, seed, "seed", "1", "Of the workload, and of policies that draw lots.") \
    X(number, speed, "speed", "1", \
      "How many times faster the requests arrive. With --sessions, it divides the pauses.", \
      .minimum = 1e-3, .maximum = 1e6) \
    X(integer, sessions, "sessions", NULL, \
      "Keep this many conversations going. Each sends its next turn when the last reply has " \
      "ended and its pause has passed.", .minimum = 1, .maximum = 1e6) \
    X(words, tenants, "tenant", NULL, \
      "A tenant that sends its own copy of the requests, as NAME[,weight=W][,speed=S]" \
      "[,sessions=N][,batch]. With batch it is an endless batch job. Repeat it for up to eight.") \
    X(toggle, ignores_tenants, "ignore-tenants", NULL, \
      "Send the tenants' requests, but do not tell the router whose they are.") \
    X(seconds, warmup_s, "warmup", NULL, "Measure nothing before this time.") \
    X(seconds, duration_s, "duration", NULL, \
      "Measure nothing after this time, which includes the warm-up. With --sessions or " \
      "--tenant it is an hour after the warm-up unless given.", .minimum = 1e-3, .maximum = 1e7) \
    X(seconds, patience_s, "patience", NULL, \
      "Clients give up on a request that has not ended after this long.", .minimum = 1e-6) \
    X(number, impatient_share, "impatient", "1", \
      "The share of requests whose clients give up after --patience.", .maximum = 1) \
    X(number, token_error, "token-error", "1", \
      "The router's estimate of a prompt's tokens, as a multiple of the true number.", \
      .minimum = 0.1, .maximum = 4) \
    X(seconds, score_ttft_s, "score-ttft", NULL, \
      "The time to first token that is scored: else --ttft-objective, else 5s. No policy is " \
      "told it.", .minimum = 1e-6) \
    X(seconds, score_tpot_s, "score-tpot", NULL, \
      "The same for the mean time of each later token: else --tpot-objective, else 100ms.", \
      .minimum = 1e-6) \
    X(number, score_share, "score-share", "0.9", "The share of requests that must meet both.", \
      .minimum = 0.01, .maximum = 1) \
    X(toggle, has_feed, "feed", NULL, \
      "Give every policy an exact feed of the caches. kvaware and loadaware always have one.") \
    X(number, streamed_share, "streamed", "1", \
      "The share of replies that are streamed, and so show the router their tokens.", \
      .maximum = 1) \
    X(toggle, prints_json, "json", NULL, "Print a line of JSON for each policy, and no table.")

#define MODEL_OPTIONS(X) \
    X(text, profile_path, "profile", NULL, \
      "A file from kvroute calibrate, which gives the flags below unless they are given too.") \
    X(integer, engines, "engines", "8", \
      "How many engines. A plan searches from this number, and sizes a --workload for it.", \
      .minimum = 1, .maximum = SIMULATED_ENGINES_MAX) \
    X(list, engine_speeds, "engine-speeds", NULL, \
      "How fast each engine is beside the model, such as 1,0.5. The list repeats.") \
    X(integer, kv_tokens, "kv-tokens", "1000000", \
      "Each engine's KV cache. The router is told it, unless --engine-cache-tokens is given.", \
      .minimum = 1, .maximum = 1e9) \
    X(integer, offload_tokens, "offload-tokens", NULL, \
      "Each engine's slower cache tier, such as CPU memory. Without the flag there is none.", \
      .maximum = 1e9) \
    X(integer, block_tokens, "block-tokens", "512", \
      "Tokens in a block, of the trace and of the caches.", .minimum = 1, .maximum = 65536) \
    X(number, prefill_tokens_per_s, "prefill-rate", "12000", "Prompt tokens computed a second.", \
      .minimum = 1) \
    X(integer, attention_tokens, "attention-tokens", NULL, \
      "Makes prefill cost more with length: a token at this position in a prompt takes twice " \
      "as long as the first. Without the flag, all take the same time.", .minimum = 1) \
    X(seconds, step_s, "step-time", "12ms", "What a step takes, however little it carries.", \
      .minimum = 1e-6) \
    X(seconds, context_s, "context-time", "30ms", \
      "What a step takes for each million tokens of decoding requests' context.") \
    X(integer, step_tokens_max, "step-tokens", "2048", "The most tokens in a step.", .minimum = 1) \
    X(integer, running_max, "max-running", "256", "The most requests that an engine runs.", \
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
    X(text, model, "model", NULL, "The model to time, in place of the first that is listed.") \
    X(integer, prompt_tokens_max, "longest-prompt", NULL, \
      "The most tokens in a prompt. The engine's context and cache may allow fewer.", \
      .minimum = 512, .maximum = 131072)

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
