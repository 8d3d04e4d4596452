/* The rest of the option table: flags of the replaced routers that kvroute does not act on. */
#pragma once

/* clang-format off */
#define FOREIGN_OPTIONS(X, SECTION) \
    SECTION("ignored", "Accepted with a notice, and without effect") \
    X(choice, backend, "backend", NULL, \
      "Every kind of server is reached in the same way.", .alias = "runtime", \
      .choices = "vllm,sglang,trtllm,openai,anthropic", .is_idle = true) \
    X(toggle, gateway, "enable-igw", NULL, "Requests are always routed by model.", \
      .is_idle = true) \
    X(toggle, mini_balancer, "mini-lb", NULL, "There is no separate balancer for debugging.", \
      .is_idle = true) \
    X(seconds, startup_check_interval_s, "worker-startup-check-interval", NULL, \
      "An engine that is not up yet is probed at least once a second.", .is_idle = true) \
    X(seconds, eviction_interval_s, "eviction-interval-secs", NULL, \
      "The prefix history forgets as it fills; see --index-memory.", \
      .alias = "eviction-interval", .is_idle = true) \
    X(size, tree_size, "max-tree-size", NULL, \
      "The prefix history is bounded by --index-memory and by each engine's cache.", \
      .is_idle = true) \
    X(seconds, breaker_window_s, "cb-window-duration-secs", NULL, \
      "The breaker counts consecutive failures.", .is_idle = true) \
    X(choice, history_backend, "history-backend", NULL, "Responses are stored by the engines.", \
      .choices = "memory,none", .is_idle = true) \
    X(toggle, profiles, "profile", NULL, \
      "Engines are not profiled around each request; call their /start_profile yourself.", \
      .is_idle = true) \
    X(text, event_model, "kv-event-model", NULL, "Each engine's models are known already.", \
      .is_idle = true) \
    X(toggle, strict_recovery, "kv-event-strict-recovery", NULL, \
      "After a gap that cannot be replayed, an engine's blocks are always forgotten.", \
      .is_idle = true) \
    X(text, hybrid_layout, "kv-hybrid-layout", NULL, \
      "Blocks are matched by the tokens in KV events, with no declared layout.", .is_idle = true) \
    X(number, temperature, "router-temperature", NULL, \
      "kv_aware always follows the longest match, with no randomness.", .is_idle = true) \
    X(number, host_penalty, "kv-penalty-host", NULL, \
      "The worth of a cache tier is not adjustable.", .is_idle = true) \
    X(number, external_penalty, "kv-penalty-external", NULL, \
      "The worth of a cache tier is not adjustable.", .is_idle = true) \
    X(number, disk_penalty, "kv-penalty-disk", NULL, \
      "The worth of a cache tier is not adjustable.", .is_idle = true) \
    X(seconds, affinity_lifetime_s, "kv-aware-session-affinity-ttl-secs", NULL, \
      "Under kv_aware a session follows its cached prefix, and otherwise --session-key.", \
      .is_idle = true) \
    X(text, wasm_digest, "wasm-middleware-sha256", NULL, "It belongs to --wasm-middleware.", \
      .is_idle = true) \
    X(words, wasm_routes, "wasm-middleware-route", NULL, "It belongs to --wasm-middleware.", \
      .is_idle = true) \
    X(text, scheduling_settings, "program-scheduling-config-json", NULL, \
      "The scheduler learns its own settings.", .is_idle = true) \
    X(choice, rewriter, "request-rewriter", NULL, "Requests are not rewritten.", \
      .choices = "noop", .is_idle = true) \
    X(list, feature_gates, "feature-gates", NULL, \
      "There are no feature gates, and SemanticCache=true is refused.", .is_idle = true) \
    X(text, semantic_model, "semantic-cache-model", NULL, "There is no semantic cache.", \
      .is_idle = true) \
    X(text, semantic_folder, "semantic-cache-dir", NULL, "There is no semantic cache.", \
      .is_idle = true) \
    X(number, semantic_threshold, "semantic-cache-threshold", NULL, \
      "There is no semantic cache.", .is_idle = true) \
    X(text, sentry_address, "sentry-dsn", NULL, \
      "Nothing is sent to Sentry; errors go to the log, the metrics and traces.", \
      .is_secret = true, .is_idle = true) \
    X(number, sentry_trace_share, "sentry-traces-sample-rate", NULL, \
      "Nothing is sent to Sentry; errors go to the log, the metrics and traces.", \
      .maximum = 1, .is_idle = true) \
    X(number, sentry_profile_share, "sentry-profile-session-sample-rate", NULL, \
      "Nothing is sent to Sentry; errors go to the log, the metrics and traces.", \
      .maximum = 1, .is_idle = true) \
    \
    SECTION("refused", "Refused, because kvroute lacks what they ask for") \
    X(text, callbacks, "callbacks", NULL, "Python callbacks cannot be run.", .is_lacking = true) \
    X(text, wasm_path, "wasm-middleware", NULL, "WASM plug-ins cannot be run.", \
      .is_lacking = true) \
    X(text, encoder_settings, "epd-config", NULL, "There is no encoder stage.", \
      .is_lacking = true) \
    X(words, split_pairs, "pd-pair", NULL, \
      "Prefill and decode engines cannot form fixed pairs. Run a router for each group that can " \
      "transfer.", .is_lacking = true)
/* clang-format on */
