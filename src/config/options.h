/*
 * The router's settings. A reload replaces the changed ones in place, while the workers are paused,
 * and frees their old strings. So read a field when it is needed, and copy any string that is kept
 * past one turn of the loop, unless its row needs a restart.
 */
#pragma once

#include "base/buffer.h"
#include "base/problem.h"
#include "config/model_routes.h"
#include "config/table.h"

struct strings {
    char **items;
    size_t count;
};

typedef bool option_toggle;
typedef int64_t option_integer;
typedef size_t option_size;
typedef double option_number;
typedef double option_seconds;
typedef char *option_text;
typedef char *option_choice;
typedef struct strings option_list;  /* One argument, split at commas. */
typedef struct strings option_words; /* Any number of arguments; the flag may be repeated. */
typedef struct model_routes option_routes;

#define NO_SECTION(topic, title)

enum option {
#define AS_IDENTIFIER(kind, field, ...) OPTION_##field,
    OPTIONS(AS_IDENTIFIER, NO_SECTION)
#undef AS_IDENTIFIER
    OPTION_COUNT,
};

/* The replaced router that kvroute behaves as, wherever the two of them differ. */
enum dialect {
    DIALECT_VLLM_ROUTER,
    DIALECT_PRODUCTION_STACK,
};

/* Where a value came from, if not from a flag or a default. */
struct option_origin {
    const char *name; /* The variable, or the spelling of the flag that the file used. */
    size_t line;      /* The line in the file, or zero for a variable. */
};

struct options {
#define AS_FIELD(kind, field, ...) option_##kind field;
    OPTIONS(AS_FIELD, NO_SECTION)
#undef AS_FIELD

    /* The next three groups follow from the options above. derived.c sets them. */
    bool learns_models;             /* A model that no engine lists is tried on the engines. */
    bool requires_model;            /* A body that names no model is refused. */
    bool refuses_unknown_engine_id; /* Otherwise a ?id= that names no engine is ignored. */
    bool answers_cors;              /* Otherwise the engines answer for themselves. */
    bool reads_other_id_headers;    /* Besides x-request-id. */
    bool makes_uuid_request_ids;    /* Otherwise a new id has the endpoint's prefix. */
    bool sends_request_id;          /* Engines get the router's id if the client sent none. */
    bool retries_statuses;          /* An engine's error status can be a reason to retry. */
    int64_t retries_max;            /* Attempts after the first. */
    bool always_limits_first_byte;  /* Otherwise only streamed requests have that timeout. */
    double requests_burst;
    int64_t urgent_below_priority;
    const char *connector_name; /* A --kv-connector, or a routing logic that implies one. */
    bool may_skip_prefill;      /* See `direct_tokens_max`. */
    bool breaker_adapts;        /* The breaker chooses its own open time and number of trials. */
    bool breaker_counts_server_errors;
    double recovery_start_s; /* As `slow_start_s`, for an engine that has served before. */

    bool uses_k8s_flags; /* The --k8s-* flags select the pods, and --selector does not. */
    bool labels_sleeping_pods;
    bool pods_must_list_models; /* The selector may be empty, and match pods that are no engines. */
    double monitor_query_timeout_s; /* For a model listing, or a question about sleep. */
    double monitor_idle_timeout_s;
    bool trusts_cache_tokens; /* `engine_cache_tokens` is the operator's figure, and no guess. */
    bool requires_lmcache_controller;
    bool opens_lmcache_reply_port;
    bool opens_lmcache_heartbeat_port;
    bool checks_lmcache_seed;

    const char *defaults_name; /* The replaced router whose defaults apply, for messages. */
    bool requires_port;        /* Otherwise the demo takes any free port if its own is taken. */
    bool opens_metrics_port;
    bool requires_metrics_port; /* Otherwise the router goes on if the port is taken. */
    bool health_ignores_engines;
    bool logs_routing;
    bool uses_legacy_span_names; /* Such as http.method in place of http.request.method. */
    bool overrides_otel_service; /* The flag beats OTEL_RESOURCE_ATTRIBUTES. */
    bool overrides_otel_sampler; /* The flag beats OTEL_TRACES_SAMPLER. */

    bool split; /* Engines are either prefill or decode engines. */

    /* Only config/ reads these three. Other code gets a named setting above. */
    bool given[OPTION_COUNT]; /* By a flag or by the file. */
    struct option_origin origins[OPTION_COUNT];
    enum dialect dialect;

    struct buffer notices; /* A line for each setting that was accepted but may surprise. */
    uint64_t file_hash;
    bool is_file_blank;
};

/* `options` must start as all zeros. Fails on an unknown flag or a bad value. */
bool options_read_arguments(struct options *options, int count, const char *const *arguments,
                            struct problem *problem);

/* The configuration file, or NULL. */
static inline const char *options_path(const struct options *options)
{
    return options->yaml_path ? options->yaml_path : options->json_path;
}

/* Call this after reading the arguments, which override the file. It is fine to name no file. */
bool options_read_file(struct options *options, struct problem *problem);

/* Does what options_read_file does, with bytes that were already read. */
bool options_read_text(struct options *options, struct slice text, struct problem *problem);

/* Picks the dialect, fills in defaults, and fails if the settings contradict each other. */
bool options_complete(struct options *options, struct problem *problem);

/* Rewrites the flags in a message as the keys or variables that set them. Returns false. */
bool options_locate(const struct options *options, struct problem *problem);

bool strings_contain(const struct strings *strings, const char *text);

void options_free(struct options *options);

/* A section of the table. */
struct option_topic {
    const char *name;
    const char *title;
};

extern const struct option_topic option_topics[];
extern const size_t option_topic_count;

/* Appends one topic's options for a terminal, or all for NULL. False means an unknown topic. */
bool options_write_help(struct buffer *out, const char *topic);

/* Appends the table of options as Markdown. */
void options_describe(struct buffer *out);

/* Appends, as YAML, either the options that were set or those left at a default. */
void options_write_settings(const struct options *options, bool wants_defaults, struct buffer *out);

/* Appends the JSON object that production-stack's /health shows of its file. */
void options_write_dynamic_config(const struct options *options, struct buffer *out);
