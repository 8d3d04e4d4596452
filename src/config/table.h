/*
 * Every option: kind, field, flag, default, help, then any of these:
 *
 *     .alias           another spelling of the flag
 *     .stack_default   the default when engines are named production-stack's way
 *     .memory_percent  the default size is at most this much of the memory that may be used
 *     .minimum         and .maximum, for numbers
 *     .choices         the words allowed, comma-separated
 *     .lacking_choice  a word that a replaced router takes, and kvroute refuses
 *     .is_url          each value must be a usable URL
 *     .may_have_rank   and may end in @RANK
 *     .is_secret       its value is never quoted
 *     .is_guard        it protects the router, so naming it with no value is an error
 *     .needs_restart   it is read once, so a reload that changes it is refused
 *     .may_be_bare     a list of words that may have none
 *     .joiner          its items are pairs, which a file may give as a map
 *     .is_idle         accepted with a notice, and .is_lacking refused; the help says why
 *     .policies        the only ones that it bears on, comma-separated, in every spelling
 *     .environment     a variable that is read when the flag is not given
 *
 * Defaults go through the same parser as what users type. A NULL default leaves the field zero.
 */
#pragma once

#include "config/connectors.h"

#include "config/foreign_table.h"

/* clang-format off */
#define OPTIONS(X, SECTION) \
    SECTION("Engines") \
    X(words, worker_urls, "worker-urls", NULL, \
      "Engine URLs, separated by spaces. Their models are learnt from the engines.", \
      .is_url = true, .may_be_bare = true) \
    X(choice, service_discovery, "service-discovery", NULL, \
      "How engines are found. With no value, the same as --watch-pods.", \
      .choices = "static,k8s,external-only") \
    X(list, static_backends, "static-backends", NULL, \
      "Engine URLs, separated by commas. List a URL once for each model that it serves.", \
      .is_url = true) \
    X(list, static_models, "static-models", NULL, \
      "The model of each entry of --static-backends.") \
    X(text, api_key, "api-key", NULL, \
      "The engines' API key. It goes with probes, with requests that show a client key, and with " \
      "requests from this host that carry no Authorization.", \
      .environment = "VLLM_API_KEY", .is_secret = true) \
    X(toggle, lends_api_key, "lend-api-key", NULL, \
      "Send that key with anyone's request that carries no Authorization. Whoever reaches the " \
      "router can then use the engines.") \
    X(words, pass_through, "pass-through", NULL, \
      "Paths to proxy besides inference, such as /v1/load_lora_adapter. A final * matches any " \
      "ending.") \
    \
    SECTION("Kubernetes and DNS") \
    X(toggle, watches_pods, "watch-pods", NULL, \
      "Find engines by --selector. A bare --service-discovery means the same.") \
    X(words, selector, "selector", NULL, \
      "KEY=VALUE: labels that an engine's pod must all have.", .joiner = '=', \
      .may_be_bare = true) \
    X(words, prefill_selector, "prefill-selector", NULL, \
      "The same for a split fleet's prefill engines. A pod that matches both is one of these.", \
      .joiner = '=', .may_be_bare = true) \
    X(words, decode_selector, "decode-selector", NULL, "The same for its decode engines.", \
      .joiner = '=', .may_be_bare = true) \
    X(integer, pod_port, "service-discovery-port", "80", "The port of the pods so selected.", \
      .minimum = 1, .maximum = 65535) \
    X(text, pod_namespace, "service-discovery-namespace", NULL, "Their namespace, if not all.") \
    X(choice, k8s_kind, "k8s-service-discovery-type", "pod-ip", \
      "With --service-discovery k8s: whether engines are pods or Services.", \
      .choices = "pod-ip,service-name") \
    X(text, k8s_selector, "k8s-label-selector", NULL, \
      "Their labels, in kubectl's syntax. With none, all in the namespace are tried.") \
    X(integer, k8s_port, "k8s-port", "8000", "Their port.", .minimum = 1, .maximum = 65535) \
    X(text, k8s_namespace, "k8s-namespace", "default", "Their namespace.") \
    X(seconds, k8s_watch_timeout_s, "k8s-watcher-timeout-seconds", "0", \
      "The life of one watch, and so how long a stuck one can go unnoticed. 0 means 60.") \
    X(seconds, kube_list_interval_s, "kube-list-interval", "5m", \
      "How often everything is listed afresh, whatever the watch says.", \
      .minimum = 0.1, .maximum = 86400) \
    X(text, kubeconfig, "kubeconfig", NULL, \
      "Credentials for the API server. Otherwise the pod's service account is used, or else " \
      "~/.kube/config.", .environment = "KUBECONFIG") \
    X(text, kube_context, "kube-context", NULL, "The context in it, if not the current one.") \
    X(text, kube_account_folder, "kube-account-dir", \
      "/var/run/secrets/kubernetes.io/serviceaccount", \
      "Where the pod's service account is mounted.") \
    X(words, dns_urls, "dns-urls", NULL, \
      "URLs whose host has an address for each engine, as a headless Service has.", \
      .is_url = true) \
    X(words, dns_prefill_urls, "dns-prefill-urls", NULL, \
      "The same for a split fleet's prefill engines.", .is_url = true) \
    X(words, dns_decode_urls, "dns-decode-urls", NULL, "The same for its decode engines.", \
      .is_url = true) \
    X(seconds, dns_interval_s, "dns-interval", "5", "Pause between lookups of each such name.", \
      .minimum = 1) \
    X(list, expected_models, "expected-models", NULL, \
      "Models that get 503 rather than 404, and count as demand, before any engine serves them.", \
      .needs_restart = true) \
    \
    SECTION("Routes") \
    X(list, aliases, "static-aliases", NULL, \
      "ALIAS:MODEL: other names for models. Either name may hold colons.", .joiner = ':') \
    X(routes, model_routes, "model-routes", NULL, \
      "Names that divide conversations among models by weight, and fall back to other models: " \
      "[{name: NAME, targets: [{model: MODEL, weight: N}], fallback: [MODEL]}].") \
    X(text, providers_path, "external-providers-config", NULL, \
      "A YAML file of outside services that serve some models.", .needs_restart = true) \
    X(text, root_path, "root-path", NULL, \
      "A prefix under which the routes are also served. Engines do not see it.") \
    X(words, request_id_headers, "request-id-headers", NULL, \
      "The headers in which a client's request id is looked for, in order. If not given: " \
      "x-request-id and, unless engines are named production-stack's way, x-correlation-id, " \
      "x-trace-id and request-id.", .may_be_bare = true) \
    X(seconds, startup_timeout_s, "worker-startup-timeout-secs", "600", \
      "How long adding a worker waits for it to be up.", .minimum = 0.001) \
    \
    SECTION("Configuration file") \
    X(text, yaml_path, "dynamic-config-yaml", NULL, \
      "A YAML file whose keys are these flags. It is read again when it changes, and on SIGHUP.", \
      .alias = "config") \
    X(text, json_path, "dynamic-config-json", NULL, "The same in JSON.") \
    \
    SECTION("Listening") \
    X(text, host, "host", "127.0.0.1", "Address to listen on.", .stack_default = "0.0.0.0", \
      .needs_restart = true) \
    X(integer, port, "port", "30000", "Port to listen on; 0 picks a free one.", \
      .stack_default = "8001", .maximum = 65535, .needs_restart = true) \
    X(text, prometheus_host, "prometheus-host", "127.0.0.1", \
      "Address of a second listener, which serves only /metrics and /health.", \
      .needs_restart = true) \
    X(integer, prometheus_port, "prometheus-port", "29000", \
      "Its port. With neither flag, it opens only under vllm-project/router's defaults, and only " \
      "if the port is free.", .maximum = 65535, .needs_restart = true) \
    X(integer, threads, "threads", "0", \
      "Event loops; 0 means one for each CPU that the process may use.", .maximum = 256, \
      .needs_restart = true) \
    \
    SECTION("Placement") \
    X(text, policy, "policy", "least_delay", "How an engine is chosen.", .alias = "routing-logic") \
    X(words, model_policies, "model-policy", NULL, "MODEL=POLICY: a policy for one model.", \
      .joiner = '=') \
    X(seconds, ttft_objective_s, "ttft-objective", NULL, \
      "least_delay: the time to first token that you promise. It then plans for it, and may " \
      "hold a request in the queue.", .policies = "least_delay") \
    X(seconds, tpot_objective_s, "tpot-objective", NULL, \
      "least_delay: the same for a reply's mean time for each later token.", \
      .policies = "least_delay") \
    X(seconds, hold_max_s, "max-hold", "300", \
      "The longest that a request is held in the router until an engine has room for it; 0 " \
      "sends every request at once.") \
    X(toggle, schedules_programs, "enable-program-scheduling", NULL, \
      "Use least_delay whatever --policy says, and take clients' word that a session has ended.") \
    X(size, index_bytes, "index-memory", "32M", \
      "Memory for the history of which engine was sent which prefix.", \
      .memory_percent = 10, .minimum = 4096, .maximum = 0x1p37, .needs_restart = true) \
    X(integer, engine_cache_tokens, "engine-cache-tokens", "500000", \
      "Each engine's KV cache, in all its tiers. If given, it overrides the engines' metrics. " \
      "The hits that an engine reports correct either figure.", \
      .minimum = 1, .maximum = 4e9, .needs_restart = true) \
    X(seconds, scrape_interval_s, "engine-stats-interval", "5", \
      "Pause between scrapes of an engine's metrics.", .minimum = 0.001) \
    \
    SECTION("Particular policies") \
    X(text, session_key, "session-key", NULL, \
      "session, and the fallback of kvaware and loadaware: the header, or else the body field, " \
      "that holds the session id.", .policies = "session, kvaware, kv_aware, loadaware") \
    X(seconds, rate_window_s, "request-stats-window", "60", \
      "The time over which a request rate is taken.", .minimum = 0.001, .needs_restart = true) \
    X(integer, prefix_match_bytes_min, "prefix-min-match-length", "0", \
      "prefixaware: the shortest match to follow, in bytes of prompt.", .policies = "prefixaware") \
    X(integer, kv_aware_threshold_tokens, "kv-aware-threshold", "2000", \
      "kvaware: the most uncached tokens with which a match is still followed.", \
      .policies = "kvaware, kv_aware") \
    X(number, loadaware_beta, "loadaware-beta", "1", "loadaware: the weight of load.", \
      .environment = "LOADAWARE_BETA", .policies = "loadaware") \
    X(text, priority_header, "priority-header", "x-request-priority", \
      "priority: the header that states it. Lower is more urgent.") \
    X(text, priority_field, "priority-field", "priority", \
      "priority: the body field that states it otherwise, and in which the engine is told.") \
    X(integer, priority_default, "priority-default", "0", \
      "priority: that of a request that states none.", .minimum = -2e9) \
    X(integer, priority_threshold, "priority-threshold", NULL, \
      "priority: requests below this, or else below the default, are urgent.", .minimum = -2e9, \
      .policies = "priority") \
    X(seconds, session_lifetime_s, "sticky-least-loaded-session-ttl-secs", "7200", \
      "sticky_least_loaded: how long an idle session is remembered.", .minimum = 0.001, \
      .environment = "VLLM_ROUTER_SLL_SESSION_EXPIRATION_IN_S", .policies = "sticky_least_loaded") \
    X(number, cache_threshold, "cache-threshold", "0.3", \
      "cache_aware: the share of the prompt that a match must exceed.", .maximum = 1, \
      .policies = "cache_aware") \
    X(integer, balance_gap, "balance-abs-threshold", "64", \
      "cache_aware: load is out of balance when the most exceeds the least by more than this.", \
      .policies = "cache_aware") \
    X(number, balance_ratio, "balance-rel-threshold", "1.5", \
      "cache_aware: and is also more than this many times the least.", .minimum = 1, \
      .policies = "cache_aware") \
    \
    SECTION("Prefill and decode") \
    X(toggle, split_vllm, "vllm-pd-disaggregation", NULL, \
      "Send each request to a prefill engine and then to a decode engine.") \
    X(toggle, split_sglang, "pd-disaggregation", NULL, "The same, by SGLang's bootstrap flow.") \
    X(words, prefill_urls, "prefill", NULL, \
      "A prefill engine's URL, or URL@RANK for one rank, and then its bootstrap port or 'none' " \
      "if you like.") \
    X(words, decode_urls, "decode", NULL, "A decode engine's URL, or URL@RANK.", .is_url = true, \
      .may_have_rank = true) \
    X(list, static_labels, "static-model-labels", NULL, \
      "The label of each entry of --static-backends.") \
    X(list, prefill_labels, "prefill-model-labels", NULL, "The labels of prefill engines.") \
    X(list, decode_labels, "decode-model-labels", NULL, "The labels of decode engines.") \
    X(text, prefill_policy, "prefill-policy", NULL, "For prefill engines, if not --policy.") \
    X(text, decode_policy, "decode-policy", NULL, "For decode engines, if not --policy.") \
    X(choice, connector, "kv-connector", "nixl", "How the engines transfer KV cache.", \
      .choices = CONNECTOR_CHOICES, .lacking_choice = "mooncake-v2", .needs_restart = true) \
    X(text, registration_address, "vllm-discovery-address", NULL, \
      "HOST:PORT on which engines register themselves over ZeroMQ, for P2P NCCL and MoRI-IO.", \
      .needs_restart = true) \
    X(integer, direct_tokens_max, "decode-direct-tokens", NULL, \
      "Skip prefill when a decode engine holds all but this many of the prompt's tokens.") \
    X(toggle, decode_fallback, "decode-fallback", NULL, \
      "With no prefill engine available, serve from a decode engine alone.") \
    \
    SECTION("Data-parallel ranks") \
    X(integer, rank_count, "intra-node-data-parallel-size", NULL, \
      "Ranks behind each URL, if not as its metrics say. 1 leaves the choice to the engine.", \
      .minimum = 1, .maximum = 128) \
    X(words, engine_ranks, "engine-ranks", NULL, \
      "URL=FIRST-LAST: the rank numbers that one engine accepts.", .joiner = '=') \
    \
    SECTION("Tokens for feeds") \
    X(seconds, token_wait_s, "token-wait", "30ms", \
      "How long a request waits for its token ids before it is placed by history.") \
    X(seconds, feed_token_wait_s, "kv-aware-token-wait", "2", \
      "The same for kvaware and loadaware.", .policies = "kvaware, kv_aware, loadaware") \
    X(size, token_memory_bytes, "token-memory", "64M", \
      "Memory for the token ids of recent prompts.", \
      .memory_percent = 10, .maximum = 0x1p37, .needs_restart = true) \
    \
    SECTION("vLLM and SGLang KV events") \
    X(toggle, finds_events, "kv-events", NULL, \
      "Ask each vLLM where it publishes KV events, and follow those on its own address.", \
      .needs_restart = true) \
    X(words, event_sources, "kv-event-source", NULL, \
      "URL=ENDPOINT[,ENDPOINT]: where an engine publishes its KV events, one for each rank.", \
      .alias = "pd-kv-events", .needs_restart = true, .joiner = '=') \
    X(words, event_replay_sources, "kv-event-replay-source", NULL, \
      "URL=ENDPOINT[,ENDPOINT]: where it replays them.", .needs_restart = true, .joiner = '=') \
    X(words, event_topics, "kv-event-topic", NULL, \
      "URL=TOPIC[,TOPIC]: the topics that it publishes under.", .needs_restart = true, \
      .joiner = '=') \
    X(integer, event_port, "kv-event-port", NULL, \
      "Subscribe to this port on every engine's host. Each further rank adds one.", \
      .minimum = 1, .maximum = 65535, .needs_restart = true) \
    X(integer, event_replay_port, "kv-event-replay-port", NULL, \
      "The replay port that goes with --kv-event-port.", .minimum = 1, .maximum = 65535, \
      .needs_restart = true) \
    X(text, event_bind, "kv-event-bind", NULL, \
      "Listen here, such as tcp://*:5557, for engines that connect to publish. They are told " \
      "apart by topic: kv@HOST:PORT@MODEL, or --kv-event-topic.", .needs_restart = true) \
    X(integer, event_block_tokens, "kv-event-block-size", NULL, \
      "The block size that you expect. The engine's own is used, and a difference is reported.", \
      .minimum = 1, .needs_restart = true) \
    X(seconds, event_lifetime_s, "kv-event-lifetime", "1h", \
      "How long to trust a block in a tier that reports no evictions.", .minimum = 0.001, \
      .needs_restart = true) \
    X(size, holdings_bytes, "feed-memory", "1G", \
      "Memory for the blocks that KV events and LMCache report, at up to 64 bytes each.", \
      .memory_percent = 20, .minimum = 65536, .needs_restart = true) \
    \
    SECTION("LMCache") \
    X(integer, lmcache_port, "lmcache-controller-port", "9000", \
      "Port for workers' reports. It opens when given, or when kvaware or loadaware has no " \
      "other feed.", .maximum = 65535, .needs_restart = true) \
    X(integer, lmcache_reply_port, "lmcache-controller-reply-port", NULL, \
      "Port for workers' requests. Current workers cannot register without it.", \
      .maximum = 65535, .needs_restart = true) \
    X(integer, lmcache_heartbeat_port, "lmcache-controller-heartbeat-port", NULL, \
      "Port for heartbeats, which otherwise share the reply port.", .maximum = 65535, \
      .needs_restart = true) \
    X(text, lmcache_host, "lmcache-controller-host", NULL, \
      "Address that those ports listen on, if not --host.", .needs_restart = true) \
    X(text, lmcache_advertised_host, "lmcache-advertise-host", NULL, \
      "Name to which workers are told to send heartbeats. Give one that outlives this process.", \
      .needs_restart = true) \
    X(words, lmcache_instances, "lmcache-instance", NULL, \
      "ID=URL: the engine that an instance belongs to, where its IP address does not tell.", \
      .needs_restart = true, .joiner = '=') \
    X(seconds, lmcache_sweep_interval_s, "lmcache-health-check-interval", "5", \
      "Pause between checks for silent workers.", .minimum = 0.001) \
    X(seconds, lmcache_worker_timeout_s, "lmcache-worker-timeout", "30", \
      "Silence after which a worker that used to send heartbeats is dropped.", .minimum = 0.001) \
    X(choice, lmcache_hash, "lmcache-hash-algorithm", "builtin", \
      "The workers' pre_caching_hash_algorithm.", \
      .choices = "builtin,sha256,sha256_cbor,xxhash,xxhash_cbor", .needs_restart = true) \
    X(integer, lmcache_chunk_tokens, "lmcache-chunk-size", "256", "The workers' chunk_size.", \
      .minimum = 1, .maximum = 1048576, .needs_restart = true) \
    X(text, lmcache_seed, "lmcache-hash-seed", NULL, "The workers' PYTHONHASHSEED.", \
      .environment = "PYTHONHASHSEED", .needs_restart = true) \
    X(list, lmcache_quirks, "lmcache-hash-quirks", NULL, \
      "For older workers, any of: none-extra-keys, python-3.10, zero-root.", \
      .needs_restart = true) \
    X(text, lmcache_coordinator, "lmcache-coordinator-url", NULL, \
      "For LMCache's multiprocess mode: the coordinator to ask who holds each prompt.", \
      .is_url = true, .needs_restart = true) \
    X(integer, lmcache_world_size, "lmcache-world-size", "1", \
      "The engines' number of ranks, for those lookups.", .minimum = 1) \
    \
    SECTION("Replicas") \
    X(text, store_url, "shared-state", NULL, \
      "redis://[USER:PASSWORD@]HOST[:PORT][/DATABASE], or rediss:// for TLS: the Valkey or Redis " \
      "server through which replicas of the router act as one.", \
      .environment = "KVROUTE_SHARED_STATE", .is_secret = true, .needs_restart = true) \
    X(text, store_password, "shared-state-password", NULL, \
      "Its password, if not in the URL. Prefer the variable, since other users can read a " \
      "command line.", \
      .environment = "KVROUTE_SHARED_STATE_PASSWORD", .is_secret = true, .needs_restart = true) \
    X(text, store_authority, "shared-state-tls-ca", NULL, \
      "Trust this PEM bundle for it, instead of the system's.", .needs_restart = true) \
    X(text, store_prefix, "shared-state-prefix", "kvroute", \
      "What its keys begin with. Replicas with the same prefix share.", .needs_restart = true) \
    X(size, store_bytes, "shared-state-memory", "32M", \
      "Memory in the store for recent placements, from which a new replica starts warm.", \
      .minimum = 65536, .maximum = 0x1p32) \
    X(seconds, store_timeout_s, "shared-state-timeout", "2", \
      "Silence after which the store is taken to be gone, or a replica to be dead.", \
      .minimum = 0.05, .maximum = 600) \
    \
    SECTION("Health") \
    X(text, health_path, "health-check-endpoint", "/health", "Path that probes ask for.") \
    X(seconds, health_interval_s, "health-check-interval-secs", "5", \
      "Pause between probes. An engine that is down is probed at least once a second.", \
      .minimum = 0.001) \
    X(seconds, health_timeout_s, "health-check-timeout-secs", "5", \
      "Time allowed for a probe, a model listing or a scrape.", .minimum = 0.001) \
    X(seconds, query_timeout_s, "backend-health-check-timeout-seconds", NULL, \
      "Time allowed instead for a model listing, or for asking whether an engine sleeps.", \
      .minimum = 0.001) \
    X(integer, health_failures, "health-failure-threshold", "3", \
      "Failed probes in a row that take an engine out.", .minimum = 1) \
    X(integer, health_successes, "health-success-threshold", "2", \
      "Good probes in a row that bring it back.", .minimum = 1) \
    \
    SECTION("Probes by real requests") \
    X(toggle, deep_probes, "static-backend-health-checks", NULL, \
      "Also probe each entry of --static-backends with a tiny request for its model.") \
    X(list, static_model_types, "static-model-types", NULL, \
      "The kind of request for each: chat, messages, completion, embeddings, rerank, score, " \
      "vision or transcription.") \
    X(seconds, deep_probe_interval_s, "static-backend-health-check-interval", "60", \
      "Pause between them.", .minimum = 0.001) \
    X(seconds, deep_probe_timeout_s, "static-backend-health-check-timeout-seconds", "10", \
      "Time allowed for each.", .minimum = 0.001) \
    \
    SECTION("Limits") \
    X(size, body_bytes_max, "max-payload-size", "512M", \
      "Largest request body. More than 1G is taken as 1G.", .minimum = 1) \
    X(size, buffered_bytes_max, "max-buffered-bytes", "4G", \
      "Memory for all request bodies together. One over 1 MiB counts five times while it is " \
      "parsed.", .memory_percent = 40, .minimum = 1) \
    X(seconds, connect_timeout_s, "connect-timeout", "3", "Time allowed to reach an engine.", \
      .minimum = 0.001) \
    X(seconds, request_timeout_s, "request-timeout-secs", "1800", \
      "Time allowed from a request's arrival to its reply's end, with waits and retries.", \
      .minimum = 0.001) \
    X(seconds, pool_idle_timeout_s, "pool-idle-timeout-secs", "2", \
      "Life of an idle connection to an engine; 0 means no reuse. vLLM closes its end after 5 s.") \
    X(seconds, client_timeout_s, "client-timeout", "60", \
      "Time that a client may take over its headers, or stall while sending or receiving.", \
      .minimum = 0.001) \
    X(seconds, client_idle_timeout_s, "client-idle-timeout", "620", \
      "Life of an idle client connection. Keep it above that of any balancer in front.", \
      .minimum = 0.001) \
    X(seconds, first_byte_timeout_s, "first-byte-timeout", "600", \
      "Time allowed until a reply's first output; 0 means no limit. Unless given, it applies to " \
      "streamed requests only.") \
    X(seconds, idle_timeout_s, "idle-timeout", "300", \
      "Time allowed between one output and the next; 0 means no limit.") \
    \
    SECTION("Overload") \
    X(integer, requests_max, "max-concurrent-requests", "32768", \
      "Requests that the router carries at once. If given, it is also the rate limit's burst.", \
      .minimum = 1) \
    X(number, requests_per_s, "rate-limit-tokens-per-second", NULL, \
      "Requests admitted each second.") \
    X(integer, engine_requests_max, "max-engine-requests", NULL, \
      "Requests at once on each engine, or on each rank of one.") \
    X(integer, queue_size, "queue-size", "100", \
      "Requests that may wait for the router's limits, and for each model's engines; 0 means none.") \
    X(seconds, queue_timeout_s, "queue-timeout-secs", "60", "How long each may wait.") \
    X(seconds, priority_step_s, "queue-priority-step", "5", \
      "The wait that is worth one step of priority in the queue.") \
    X(seconds, engine_wait_s, "wait-for-engine", "0", \
      "How long a request may queue while its model has no engine, for scaling from zero.") \
    X(seconds, slow_start_s, "slow-start", "30", \
      "least_delay: the time over which an engine that joins is eased in. An engine that " \
      "recovers or wakes is eased in over 3 s, unless this flag is given.", \
      .policies = "least_delay") \
    \
    SECTION("Retries and the circuit breaker") \
    X(toggle, disable_retries, "disable-retries", NULL, \
      "Never try a second engine, even if the first could not be reached.") \
    X(toggle, disable_continuation, "disable-stream-continuation", NULL, \
      "End a stream with an error when its engine fails, and do not continue it on another " \
      "engine. --disable-retries does this too.") \
    X(size, continuation_bytes_max, "max-continuation-bytes", "256M", \
      "Memory for the requests and the output of open streams, which are kept so that another " \
      "engine can continue them. A stream that does not fit is served, but cannot move.", \
      .memory_percent = 10, .minimum = 1) \
    X(integer, attempts_max, "retry-max-retries", "5", \
      "Attempts in all, not counting connections that could not be made. With " \
      "production-stack's flags, an error status is retried only if this flag is given.", \
      .minimum = 1) \
    X(integer, reroutes_max, "max-instance-failover-reroute-attempts", NULL, \
      "Attempts after the first. This overrides --retry-max-retries, but does not make an error " \
      "status a reason to retry.") \
    X(integer, backoff_ms, "retry-initial-backoff-ms", "50", "Wait before the first retry.") \
    X(integer, backoff_ms_max, "retry-max-backoff-ms", "30000", "Longest wait.") \
    X(number, backoff_multiplier, "retry-backoff-multiplier", "1.5", "Growth of the wait.", \
      .minimum = 1) \
    X(number, backoff_jitter, "retry-jitter-factor", "0.2", "Its random spread.", .maximum = 1) \
    X(number, retry_share, "retry-budget", "0.2", \
      "Retries allowed for each request, over the whole fleet, beyond a small reserve.") \
    X(toggle, disable_breaker, "disable-circuit-breaker", NULL, "Never open the breaker.", \
      .needs_restart = true) \
    X(integer, breaker_failures, "cb-failure-threshold", "3", \
      "Faults in a row that open an engine's breaker. If this flag is given, a server error " \
      "counts as a fault unless a peer fails the same request.", .minimum = 1) \
    X(seconds, breaker_open_s, "cb-timeout-duration-secs", "2", \
      "Time until an engine whose breaker is open is tried again, with one request at a time.", \
      .minimum = 0.001) \
    X(integer, breaker_successes, "cb-success-threshold", "1", \
      "Good trials in a row that close the breaker.", .minimum = 1) \
    \
    SECTION("Batch jobs") \
    X(toggle, batches, "enable-batch-api", NULL, \
      "Serve OpenAI's Files and Batches APIs, and run their jobs on idle engines.", \
      .needs_restart = true) \
    X(text, file_storage_path, "file-storage-path", NULL, \
      "The folder for files and jobs. By default it is kvroute/batches in the user's state " \
      "directory.", .needs_restart = true) \
    X(size, file_storage_bytes_max, "file-storage-size", "10G", \
      "The size of that folder at which uploads are refused and jobs pause.", .minimum = 1, \
      .needs_restart = true) \
    X(choice, file_storage, "file-storage-class", NULL, "Where files are kept.", \
      .choices = "local_file") \
    X(choice, batch_processor, "batch-processor", NULL, "Where jobs run.", .choices = "local") \
    \
    SECTION("Recording traffic") \
    X(text, recording_path, "record-trace", NULL, \
      "Write each request's times, lengths and keyed block hashes to this file, for " \
      "kvroute simulate and plan.", .needs_restart = true) \
    X(toggle, records_names, "record-trace-names", NULL, \
      "Write the names of models and tenants in the trace, in place of keyed hashes.", \
      .needs_restart = true) \
    X(size, recording_bytes_max, "record-trace-size", "1G", "The size at which recording stops.", \
      .minimum = 1, .needs_restart = true) \
    X(number, recording_token_bytes, "record-trace-token-bytes", "4", \
      "The bytes of prompt text that it counts as one token.", \
      .minimum = 1, .maximum = 16, .needs_restart = true) \
    \
    SECTION("Shutdown") \
    X(seconds, shutdown_delay_s, "shutdown-delay", "0", \
      "After SIGTERM, how long to go on taking requests while /readiness fails. Unless " \
      "given, it is 5 in a Kubernetes pod.") \
    X(seconds, shutdown_timeout_s, "shutdown-timeout", "300", \
      "How long open requests may then take to finish.") \
    X(toggle, reuse_port, "reuse-port", NULL, \
      "Share the ports with another process that has this flag, to replace it without a gap.", \
      .needs_restart = true) \
    \
    SECTION("TLS") \
    X(text, tls_certificate, "tls-cert", NULL, \
      "Serve clients over TLS with this PEM certificate chain. It is read again when it changes.", \
      .is_guard = true, .needs_restart = true) \
    X(text, tls_key, "tls-key", NULL, "Its private key.", .needs_restart = true) \
    X(text, engine_authority, "engine-tls-ca", NULL, \
      "Trust this PEM bundle for https:// engines, instead of the system's.", \
      .needs_restart = true) \
    X(text, engine_certificate, "engine-tls-cert", NULL, "A client certificate to show them.", \
      .needs_restart = true) \
    X(text, engine_tls_key, "engine-tls-key", NULL, "Its private key.", .needs_restart = true) \
    \
    SECTION("Access") \
    X(text, client_keys_path, "client-api-keys-file", NULL, \
      "Clients must show one of the keys in this file, which has one on each line.", \
      .is_guard = true) \
    X(list, client_keys, "client-api-keys", NULL, \
      "Or one of these. Prefer the variable, since other users can read a command line.", \
      .environment = "KVROUTE_CLIENT_API_KEYS", .is_secret = true, .is_guard = true) \
    X(text, tenants_path, "tenants-file", NULL, \
      "Or a key of a tenant in this YAML or JSON file, which gives each its share and quotas.", \
      .is_guard = true) \
    X(text, tenant_header, "tenant-header", NULL, \
      "A header in which a gateway names each request's tenant.", .is_guard = true) \
    X(words, gateway_networks, "tenant-header-allow", NULL, \
      "The networks, such as 10.0.0.0/8, from which that header is believed.", .is_guard = true) \
    X(text, tenant_secret, "tenant-secret", NULL, \
      "A secret, the same in every replica, for encrypting the ids that engines give to tenants' " \
      "stored objects.", .environment = "KVROUTE_TENANT_SECRET", .is_secret = true, \
      .is_guard = true) \
    X(words, validation_urls, "api-key-validation-urls", NULL, \
      "A key is good too if a GET of one of these URLs, with that key, gives 200.", \
      .environment = "API_KEY_VALIDATION_URLS", .is_guard = true, .needs_restart = true) \
    X(seconds, validation_lifetime_s, "api-key-cache-lifetime", "60", \
      "How long such a verdict stands. A refusal stands for a tenth of that.", \
      .needs_restart = true) \
    X(words, cors_origins, "cors-allowed-origins", NULL, \
      "Origins whose web pages may call the router, or * for all. Without it, a page needs a " \
      "key.", .may_be_bare = true) \
    X(text, admin_key, "admin-key", NULL, "A key for the routes that change the router's state.", \
      .environment = "KVROUTE_ADMIN_KEY", .is_secret = true, .is_guard = true) \
    X(words, admin_networks, "admin-allow", NULL, \
      "Networks, such as 10.0.0.0/8, that may use those routes without it.", .is_guard = true) \
    \
    SECTION("Tracing") \
    X(text, otel_endpoint, "otel-endpoint", NULL, \
      "Export OpenTelemetry spans to this collector: HOST:PORT or a URL.", .needs_restart = true) \
    X(toggle, enable_trace, "enable-trace", NULL, \
      "Export spans to --otlp-traces-endpoint.", .needs_restart = true) \
    X(text, otlp_endpoint, "otlp-traces-endpoint", NULL, \
      "The collector for --enable-trace. Without it: OTEL_EXPORTER_OTLP_ENDPOINT, then localhost.", \
      .needs_restart = true) \
    X(choice, otel_protocol, "otel-protocol", NULL, \
      "How spans travel. Without it: OTEL_EXPORTER_OTLP_PROTOCOL, then grpc.", \
      .choices = "grpc,http/protobuf", .needs_restart = true) \
    X(text, otel_headers, "otel-headers", NULL, \
      "NAME=VALUE,NAME=VALUE: headers for the collector, with values percent-encoded. Without " \
      "it: OTEL_EXPORTER_OTLP_HEADERS.", .is_secret = true, .needs_restart = true) \
    X(text, otel_service, "otel-service-name", "vllm-router", "The service that spans belong to.", \
      .environment = "OTEL_SERVICE_NAME", .needs_restart = true) \
    X(toggle, otel_secure, "otel-secure", NULL, \
      "Reach the collector over TLS, as an https:// URL also does.", .needs_restart = true) \
    X(text, otel_authority, "otel-tls-ca", NULL, \
      "A PEM file of the authorities to trust for the collector, instead of the system's.", \
      .needs_restart = true) \
    X(text, otel_certificate, "otel-tls-cert", NULL, \
      "A PEM certificate chain to show to the collector.", .needs_restart = true) \
    X(text, otel_key, "otel-tls-key", NULL, "The PEM key of --otel-tls-cert.", \
      .needs_restart = true) \
    X(number, otel_sampling, "otel-sampling-ratio", "1", \
      "The share of requests to trace, where the client has not decided.", .maximum = 1, \
      .needs_restart = true) \
    X(words, otel_excluded_paths, "otel-excluded-paths", NULL, \
      "Paths not to trace, besides those that the router answers itself.", .may_be_bare = true) \
    X(seconds, otel_interval_s, "otel-export-interval", "0.5", \
      "Time between exports, unless a batch fills sooner.", .minimum = 0.001, \
      .needs_restart = true) \
    X(seconds, otel_timeout_s, "otel-export-timeout", "10", "Time allowed for one export.", \
      .minimum = 0.001, .needs_restart = true) \
    X(size, otel_buffer_bytes, "otel-buffer-memory", "8M", \
      "Memory for spans that wait to be exported. Further spans are dropped and counted.", \
      .minimum = 16384, .needs_restart = true) \
    \
    SECTION("Explanations") \
    X(integer, recent_decisions, "recent-decisions", "1000", \
      "Ended requests that /kvroute/decisions keeps, at about 1 KiB each.", .maximum = 100000) \
    X(toggle, explain_misses, "explain-misses", NULL, \
      "Look prompts up even if the policy does not, to give each miss its cause. No choice " \
      "changes.") \
    X(toggle, decision_headers, "decision-headers", NULL, \
      "Tell clients the engine and the decision, in x-kvroute-* headers.") \
    X(text, access_log_path, "access-log", NULL, \
      "Write a line for each request to this file, or with - to standard output. SIGHUP opens " \
      "the file again.", .needs_restart = true) \
    X(choice, access_log_format, "access-log-format", NULL, "Its shape, if not --log-format.", \
      .choices = "text,json", .needs_restart = true) \
    \
    SECTION("Logging") \
    X(toggle, log_stats, "log-stats", NULL, "Log a summary of each engine from time to time.") \
    X(seconds, log_stats_interval_s, "log-stats-interval", "10", "Pause between summaries.", \
      .minimum = 0.001) \
    X(choice, log_level, "log-level", "info", \
      "Least severe message to log. With vllm-project/router's flags, RUST_LOG overrides it.", \
      .choices = "trace,debug,info,warn,warning,error,critical") \
    X(choice, log_format, "log-format", "text", "Shape of log lines.", .choices = "text,json", \
      .needs_restart = true) \
    X(text, log_folder, "log-dir", NULL, \
      "Also write the log here, to a file for each day: vllm-router.YYYY-MM-DD.", \
      .needs_restart = true) \
    \
    FOREIGN_OPTIONS(X, SECTION)
/* clang-format on */
