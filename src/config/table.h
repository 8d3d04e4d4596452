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
 *     .is_common       the short --help shows it
 *
 * A section has a name, for `kvroute help NAME`, and a title. A help text is whole sentences that
 * make sense without the neighbouring rows, because completion and `kvroute help` show it alone.
 *
 * Defaults go through the same parser as what users type. A NULL default leaves the field zero.
 */
#pragma once

#include "config/connectors.h"

#include "config/foreign_table.h"

/* clang-format off */
#define OPTIONS(X, SECTION) \
    SECTION("fleet", "Naming engines") \
    X(words, worker_urls, "worker-urls", NULL, \
      "Route to these engines, and ask each which models it serves.", \
      .is_url = true, .may_be_bare = true, .is_common = true) \
    X(choice, service_discovery, "service-discovery", NULL, \
      "Find engines in this way. With no value, it means --watch-pods.", \
      .choices = "static,k8s,external-only") \
    X(list, static_backends, "static-backends", NULL, \
      "Route to these engines. List a URL once for each model that it serves.", \
      .is_url = true, .is_common = true) \
    X(list, static_models, "static-models", NULL, \
      "Name the model of each entry of --static-backends.", .is_common = true) \
    X(text, api_key, "api-key", NULL, \
      "Send engines this key with probes, with requests that show a client key, and with " \
      "requests from this host that carry no Authorization.", \
      .environment = "VLLM_API_KEY", .is_secret = true) \
    X(toggle, lends_api_key, "lend-api-key", NULL, \
      "Send --api-key with anyone's request that carries no Authorization. Whoever reaches the " \
      "router can then use the engines.") \
    X(words, pass_through, "pass-through", NULL, \
      "Proxy these paths besides inference, such as /v1/load_lora_adapter. A final * matches " \
      "any ending.") \
    \
    SECTION("discovery", "Finding engines in Kubernetes and DNS") \
    X(toggle, watches_pods, "watch-pods", NULL, \
      "Find engines among Kubernetes pods, by --selector.") \
    X(words, selector, "selector", NULL, "Use the pods that have all these KEY=VALUE labels.", \
      .joiner = '=', .may_be_bare = true) \
    X(words, prefill_selector, "prefill-selector", NULL, \
      "Use pods with these labels for prefill, even if they also match --decode-selector.", \
      .joiner = '=', .may_be_bare = true) \
    X(words, decode_selector, "decode-selector", NULL, "Use pods with these labels for decode.", \
      .joiner = '=', .may_be_bare = true) \
    X(integer, pod_port, "service-discovery-port", "80", \
      "Reach the pods of --watch-pods on this port.", .minimum = 1, .maximum = 65535) \
    X(text, pod_namespace, "service-discovery-namespace", NULL, \
      "Limit --watch-pods to this namespace.") \
    X(choice, k8s_kind, "k8s-service-discovery-type", "pod-ip", \
      "Choose whether --service-discovery k8s finds pods or Services.", \
      .choices = "pod-ip,service-name") \
    X(text, k8s_selector, "k8s-label-selector", NULL, \
      "Limit --service-discovery k8s to these labels, in kubectl's syntax. Otherwise the whole " \
      "namespace is tried.") \
    X(integer, k8s_port, "k8s-port", "8000", \
      "Reach the engines of --service-discovery k8s on this port.", \
      .minimum = 1, .maximum = 65535) \
    X(text, k8s_namespace, "k8s-namespace", "default", \
      "Run --service-discovery k8s in this namespace.") \
    X(seconds, k8s_watch_timeout_s, "k8s-watcher-timeout-seconds", "0", \
      "Renew each watch this often, in case it is stuck; 0 means 60.") \
    X(seconds, kube_list_interval_s, "kube-list-interval", "5m", \
      "List everything afresh this often, whatever the watch says.", \
      .minimum = 0.1, .maximum = 86400) \
    X(text, kubeconfig, "kubeconfig", NULL, \
      "Reach Kubernetes with this file's credentials. Otherwise the pod's service account is " \
      "used, or else ~/.kube/config.", .environment = "KUBECONFIG") \
    X(text, kube_context, "kube-context", NULL, \
      "Use this kubeconfig context instead of the current one.") \
    X(text, kube_account_folder, "kube-account-dir", \
      "/var/run/secrets/kubernetes.io/serviceaccount", \
      "Read the pod's service account from this folder.") \
    X(words, dns_urls, "dns-urls", NULL, \
      "Treat each address of these URLs' hosts as an engine, as for a headless Service.", \
      .is_url = true) \
    X(words, dns_prefill_urls, "dns-prefill-urls", NULL, \
      "Find prefill engines as --dns-urls does.", .is_url = true) \
    X(words, dns_decode_urls, "dns-decode-urls", NULL, "Find decode engines as --dns-urls does.", \
      .is_url = true) \
    X(seconds, dns_interval_s, "dns-interval", "5", "Look up those URLs' hosts this often.", \
      .minimum = 1) \
    X(list, expected_models, "expected-models", NULL, \
      "Until an engine serves these models, answer 503 instead of 404, and count the requests " \
      "as demand.", .needs_restart = true) \
    \
    SECTION("routes", "Model names, providers and paths") \
    X(list, aliases, "static-aliases", NULL, \
      "Give models other names, as ALIAS:MODEL. Either name may hold colons.", .joiner = ':') \
    X(routes, model_routes, "model-routes", NULL, \
      "Define names that divide conversations among models by weight, and fall back to other " \
      "models: [{name: NAME, targets: [{model: MODEL, weight: N}], fallback: [MODEL]}].") \
    X(text, providers_path, "external-providers-config", NULL, \
      "Send some models to the outside services in this YAML file.", .needs_restart = true) \
    X(text, root_path, "root-path", NULL, \
      "Also serve every route under this prefix, which engines do not see.") \
    X(words, request_id_headers, "request-id-headers", NULL, \
      "Take a request's id from the first of these headers that it has. The default is " \
      "x-request-id, followed under vllm-project/router's defaults by x-correlation-id, " \
      "x-trace-id and request-id.", .may_be_bare = true) \
    X(seconds, startup_timeout_s, "worker-startup-timeout-secs", "600", \
      "When adding a worker, wait this long for it to be up.", .minimum = 0.001) \
    \
    SECTION("config", "Configuration file") \
    X(text, yaml_path, "dynamic-config-yaml", NULL, \
      "Read settings from this YAML file, whose keys are these flags. It is reread when it " \
      "changes, and on SIGHUP.", .alias = "config", .is_common = true) \
    X(text, json_path, "dynamic-config-json", NULL, \
      "Read settings from this JSON file, as --config does.") \
    \
    SECTION("listening", "Addresses, ports and threads") \
    X(text, host, "host", "127.0.0.1", "Listen on this address.", \
      .stack_default = "0.0.0.0", .needs_restart = true, .is_common = true) \
    X(integer, port, "port", "30000", "Listen on this port; 0 picks a free one.", \
      .stack_default = "8001", .maximum = 65535, .needs_restart = true, .is_common = true) \
    X(text, prometheus_host, "prometheus-host", "127.0.0.1", \
      "Serve only /metrics and /health on a second listener at this address.", \
      .needs_restart = true) \
    X(integer, prometheus_port, "prometheus-port", "29000", \
      "Open the metrics listener on this port. With neither flag, it opens only under " \
      "vllm-project/router's defaults or with tenants, if the port is free.", \
      .maximum = 65535, .needs_restart = true) \
    X(integer, threads, "threads", "0", \
      "Run this many event loops; 0 means one for each usable CPU.", \
      .maximum = 256, .needs_restart = true) \
    \
    SECTION("placement", "Choosing an engine") \
    X(text, policy, "policy", "least_delay", \
      "Choose engines by this policy, such as roundrobin, or least_delay, which weighs cached " \
      "prefixes against load.", .alias = "routing-logic", .is_common = true) \
    X(words, model_policies, "model-policy", NULL, \
      "Give a model its own policy, as MODEL=POLICY.", .joiner = '=') \
    X(seconds, ttft_objective_s, "ttft-objective", NULL, \
      "Make least_delay plan for this time to first token. It may then hold requests in the " \
      "queue.", .policies = "least_delay") \
    X(seconds, tpot_objective_s, "tpot-objective", NULL, \
      "Make least_delay plan for this mean time for each later token of a reply.", \
      .policies = "least_delay") \
    X(seconds, hold_max_s, "max-hold", "300", \
      "Hold a request at most this long for an engine to have room; 0 sends every request at " \
      "once.") \
    X(toggle, schedules_programs, "enable-program-scheduling", NULL, \
      "Use least_delay whatever --policy says, and take clients' word that a session has ended.") \
    X(size, index_bytes, "index-memory", "32M", \
      "Use this much memory to remember which engine was sent which prefix.", \
      .memory_percent = 10, .minimum = 4096, .maximum = 0x1p37, .needs_restart = true) \
    X(integer, engine_cache_tokens, "engine-cache-tokens", "500000", \
      "Assume this KV cache size, over all an engine's tiers. If given, it overrides the " \
      "engines' metrics. Reported cache hits correct either figure.", \
      .minimum = 1, .maximum = 4e9, .needs_restart = true) \
    X(seconds, scrape_interval_s, "engine-stats-interval", "5", \
      "Scrape each engine's metrics this often.", .minimum = 0.001) \
    \
    SECTION("policies", "Tuning particular policies") \
    X(text, session_key, "session-key", NULL, \
      "Read the session id from this header, or else this body field, for the session policy " \
      "and the fallback of kvaware and loadaware.", \
      .policies = "session, kvaware, kv_aware, loadaware") \
    X(seconds, rate_window_s, "request-stats-window", "60", \
      "Measure request rates over this period.", .minimum = 0.001, .needs_restart = true) \
    X(integer, prefix_match_bytes_min, "prefix-min-match-length", "0", \
      "Make prefixaware ignore matches shorter than this many bytes.", .policies = "prefixaware") \
    X(integer, kv_aware_threshold_tokens, "kv-aware-threshold", "2000", \
      "Make kvaware ignore a match that leaves more than this many tokens uncached.", \
      .policies = "kvaware, kv_aware") \
    X(number, loadaware_beta, "loadaware-beta", "1", "Make loadaware give this weight to load.", \
      .environment = "LOADAWARE_BETA", .policies = "loadaware") \
    X(text, priority_header, "priority-header", "x-request-priority", \
      "Read a request's priority from this header. Lower is more urgent.") \
    X(text, priority_field, "priority-field", "priority", \
      "Read the priority from this body field if the header is absent. The priority policy also " \
      "tells the engine there.") \
    X(integer, priority_default, "priority-default", "0", \
      "Give this priority to requests that state none.", .minimum = -2e9) \
    X(integer, priority_threshold, "priority-threshold", NULL, \
      "Make the priority policy treat lower values as urgent. The default is " \
      "--priority-default.", .minimum = -2e9, .policies = "priority") \
    X(seconds, session_lifetime_s, "sticky-least-loaded-session-ttl-secs", "7200", \
      "Make sticky_least_loaded remember an idle session this long.", \
      .minimum = 0.001, .environment = "VLLM_ROUTER_SLL_SESSION_EXPIRATION_IN_S", \
      .policies = "sticky_least_loaded") \
    X(number, cache_threshold, "cache-threshold", "0.3", \
      "Make cache_aware follow a match only above this share of the prompt.", \
      .maximum = 1, .policies = "cache_aware") \
    X(integer, balance_gap, "balance-abs-threshold", "64", \
      "Make cache_aware go by load when the highest load exceeds the lowest by more than this, " \
      "and --balance-rel-threshold is also passed.", .policies = "cache_aware") \
    X(number, balance_ratio, "balance-rel-threshold", "1.5", \
      "Make cache_aware go by load only when the highest is over this many times the lowest.", \
      .minimum = 1, .policies = "cache_aware") \
    \
    SECTION("split", "Separate prefill and decode engines") \
    X(toggle, split_vllm, "vllm-pd-disaggregation", NULL, \
      "Send each request to a prefill engine and then to a decode engine.") \
    X(toggle, split_sglang, "pd-disaggregation", NULL, \
      "Split prefill from decode by SGLang's bootstrap flow.") \
    X(words, prefill_urls, "prefill", NULL, \
      "Add a prefill engine, as URL or URL@RANK, optionally followed by its bootstrap port or " \
      "'none'.") \
    X(words, decode_urls, "decode", NULL, "Add a decode engine, as URL or URL@RANK.", \
      .is_url = true, .may_have_rank = true) \
    X(list, static_labels, "static-model-labels", NULL, "Label each entry of --static-backends.") \
    X(list, prefill_labels, "prefill-model-labels", NULL, \
      "Use engines with these labels for prefill.") \
    X(list, decode_labels, "decode-model-labels", NULL, \
      "Use engines with these labels for decode.") \
    X(text, prefill_policy, "prefill-policy", NULL, "Override --policy for prefill engines.") \
    X(text, decode_policy, "decode-policy", NULL, "Override --policy for decode engines.") \
    X(choice, connector, "kv-connector", "nixl", "Name the way that engines transfer KV cache.", \
      .choices = CONNECTOR_CHOICES, .lacking_choice = "mooncake-v2", .needs_restart = true) \
    X(text, registration_address, "vllm-discovery-address", NULL, \
      "Let P2P NCCL and MoRI-IO engines register over ZeroMQ at this HOST:PORT.", \
      .needs_restart = true) \
    X(integer, direct_tokens_max, "decode-direct-tokens", NULL, \
      "Skip prefill when a decode engine holds all but this many of the prompt's tokens.") \
    X(toggle, decode_fallback, "decode-fallback", NULL, \
      "With no prefill engine available, serve from a decode engine alone.") \
    \
    SECTION("ranks", "Data-parallel ranks") \
    X(integer, rank_count, "intra-node-data-parallel-size", NULL, \
      "Assume this many ranks behind each URL, whatever its metrics say; 1 lets the engine " \
      "choose the rank.", .minimum = 1, .maximum = 128) \
    X(words, engine_ranks, "engine-ranks", NULL, \
      "Name the ranks that an engine accepts, as URL=FIRST-LAST.", .joiner = '=') \
    \
    SECTION("tokens", "Token ids for cache feeds") \
    X(seconds, token_wait_s, "token-wait", "30ms", \
      "Wait this long for a prompt's token ids, which cache feeds need, before placing it by " \
      "history.") \
    X(seconds, feed_token_wait_s, "kv-aware-token-wait", "2", \
      "Override --token-wait for kvaware and loadaware.", \
      .policies = "kvaware, kv_aware, loadaware") \
    X(size, token_memory_bytes, "token-memory", "64M", \
      "Use this much memory for recent prompts' token ids.", \
      .memory_percent = 10, .maximum = 0x1p37, .needs_restart = true) \
    \
    SECTION("events", "vLLM and SGLang KV events") \
    X(toggle, finds_events, "kv-events", NULL, \
      "Ask each vLLM where it publishes KV events, and follow those on its own address.", \
      .needs_restart = true) \
    X(words, event_sources, "kv-event-source", NULL, \
      "Say where an engine publishes KV events, as URL=ENDPOINT[,ENDPOINT], with one endpoint " \
      "for each rank.", .alias = "pd-kv-events", .needs_restart = true, .joiner = '=') \
    X(words, event_replay_sources, "kv-event-replay-source", NULL, \
      "Say where an engine replays missed events, as URL=ENDPOINT[,ENDPOINT].", \
      .needs_restart = true, .joiner = '=') \
    X(words, event_topics, "kv-event-topic", NULL, \
      "Name the topics of an engine's events, as URL=TOPIC[,TOPIC].", \
      .needs_restart = true, .joiner = '=') \
    X(integer, event_port, "kv-event-port", NULL, \
      "Subscribe to this port on every engine's host. Each further rank adds one.", \
      .minimum = 1, .maximum = 65535, .needs_restart = true) \
    X(integer, event_replay_port, "kv-event-replay-port", NULL, \
      "Ask this port to replay missed events of --kv-event-port.", \
      .minimum = 1, .maximum = 65535, .needs_restart = true) \
    X(text, event_bind, "kv-event-bind", NULL, \
      "Listen here, such as tcp://*:5557, for engines that connect to publish. Their topic " \
      "identifies them: kv@HOST:PORT@MODEL, or --kv-event-topic.", .needs_restart = true) \
    X(integer, event_block_tokens, "kv-event-block-size", NULL, \
      "Report engines whose block size differs from this. Their own size is still used.", \
      .minimum = 1, .needs_restart = true) \
    X(seconds, event_lifetime_s, "kv-event-lifetime", "1h", \
      "Trust a block this long in a tier that reports no evictions.", \
      .minimum = 0.001, .needs_restart = true) \
    X(size, holdings_bytes, "feed-memory", "1G", \
      "Use this much memory for the blocks that KV events and LMCache report, at up to 64 bytes " \
      "each.", .memory_percent = 20, .minimum = 65536, .needs_restart = true) \
    \
    SECTION("lmcache", "LMCache's reports") \
    X(integer, lmcache_port, "lmcache-controller-port", "9000", \
      "Take LMCache workers' reports on this port. It opens when given, or when kvaware or " \
      "loadaware has no other feed.", .maximum = 65535, .needs_restart = true) \
    X(integer, lmcache_reply_port, "lmcache-controller-reply-port", NULL, \
      "Answer workers' requests on this port. Current workers need it to register.", \
      .maximum = 65535, .needs_restart = true) \
    X(integer, lmcache_heartbeat_port, "lmcache-controller-heartbeat-port", NULL, \
      "Take heartbeats on this port instead of the reply port.", \
      .maximum = 65535, .needs_restart = true) \
    X(text, lmcache_host, "lmcache-controller-host", NULL, \
      "Open the LMCache ports on this address instead of --host.", .needs_restart = true) \
    X(text, lmcache_advertised_host, "lmcache-advertise-host", NULL, \
      "Tell workers to send heartbeats to this name, which should outlive this process.", \
      .needs_restart = true) \
    X(words, lmcache_instances, "lmcache-instance", NULL, \
      "Map an LMCache instance to its engine, as ID=URL, where its IP address does not tell.", \
      .needs_restart = true, .joiner = '=') \
    X(seconds, lmcache_sweep_interval_s, "lmcache-health-check-interval", "5", \
      "Check for silent workers this often.", .minimum = 0.001) \
    X(seconds, lmcache_worker_timeout_s, "lmcache-worker-timeout", "30", \
      "Drop a worker whose heartbeats have stopped for this long.", .minimum = 0.001) \
    X(choice, lmcache_hash, "lmcache-hash-algorithm", "builtin", \
      "Give the workers' pre_caching_hash_algorithm.", \
      .choices = "builtin,sha256,sha256_cbor,xxhash,xxhash_cbor", .needs_restart = true) \
    X(integer, lmcache_chunk_tokens, "lmcache-chunk-size", "256", "Give the workers' chunk_size.", \
      .minimum = 1, .maximum = 1048576, .needs_restart = true) \
    X(text, lmcache_seed, "lmcache-hash-seed", NULL, "Give the workers' PYTHONHASHSEED.", \
      .environment = "PYTHONHASHSEED", .needs_restart = true) \
    X(list, lmcache_quirks, "lmcache-hash-quirks", NULL, \
      "Hash as older workers do, with any of none-extra-keys, python-3.10 and zero-root.", \
      .needs_restart = true) \
    X(text, lmcache_coordinator, "lmcache-coordinator-url", NULL, \
      "In LMCache's multiprocess mode, ask this coordinator who holds each prompt.", \
      .is_url = true, .needs_restart = true) \
    X(integer, lmcache_world_size, "lmcache-world-size", "1", \
      "Give the engines' number of ranks, for coordinator lookups.", .minimum = 1) \
    \
    SECTION("replicas", "Sharing state between routers") \
    X(text, store_url, "shared-state", NULL, \
      "Make the router's replicas act as one through this Valkey or Redis server: " \
      "redis://[USER:PASSWORD@]HOST[:PORT][/DATABASE], or rediss:// for TLS.", \
      .environment = "KVROUTE_SHARED_STATE", .is_secret = true, .needs_restart = true) \
    X(text, store_password, "shared-state-password", NULL, \
      "Give the store's password outside the URL. Prefer the variable, since other users can " \
      "read a command line.", \
      .environment = "KVROUTE_SHARED_STATE_PASSWORD", .is_secret = true, .needs_restart = true) \
    X(text, store_authority, "shared-state-tls-ca", NULL, \
      "Verify the store with this PEM bundle instead of the system's.", .needs_restart = true) \
    X(text, store_prefix, "shared-state-prefix", "kvroute", \
      "Begin the store's keys with this. Replicas with the same prefix share state.", \
      .needs_restart = true) \
    X(size, store_bytes, "shared-state-memory", "32M", \
      "Keep this much of recent placements in the store, so that a new replica starts warm.", \
      .minimum = 65536, .maximum = 0x1p32) \
    X(seconds, store_timeout_s, "shared-state-timeout", "2", \
      "Consider the store or a replica gone after this much silence.", \
      .minimum = 0.05, .maximum = 600) \
    \
    SECTION("health", "Health checks") \
    X(text, health_path, "health-check-endpoint", "/health", "Probe engines at this path.") \
    X(seconds, health_interval_s, "health-check-interval-secs", "5", \
      "Probe each engine this often, and at least once a second while it is down.", \
      .minimum = 0.001) \
    X(seconds, health_timeout_s, "health-check-timeout-secs", "5", \
      "Allow this long for a probe, model listing or scrape.", .minimum = 0.001) \
    X(seconds, query_timeout_s, "backend-health-check-timeout-seconds", NULL, \
      "Override --health-check-timeout-secs for model listings and for asking whether an engine " \
      "sleeps.", .minimum = 0.001) \
    X(integer, health_failures, "health-failure-threshold", "3", \
      "Take an engine out after this many consecutive failed probes.", .minimum = 1) \
    X(integer, health_successes, "health-success-threshold", "2", \
      "Bring an engine back after this many consecutive good probes.", .minimum = 1) \
    \
    SECTION("probes", "Probes by real requests") \
    X(toggle, deep_probes, "static-backend-health-checks", NULL, \
      "Also probe each entry of --static-backends with a tiny request for its model.") \
    X(list, static_model_types, "static-model-types", NULL, \
      "Give each entry's kind of request: chat, messages, completion, embeddings, rerank, " \
      "score, vision or transcription.") \
    X(seconds, deep_probe_interval_s, "static-backend-health-check-interval", "60", \
      "Send the probing requests this often.", .minimum = 0.001) \
    X(seconds, deep_probe_timeout_s, "static-backend-health-check-timeout-seconds", "10", \
      "Allow each probing request this long.", .minimum = 0.001) \
    \
    SECTION("limits", "Size limits and timeouts") \
    X(size, body_bytes_max, "max-payload-size", "512M", \
      "Refuse larger request bodies. More than 1G counts as 1G.", .minimum = 1) \
    X(size, buffered_bytes_max, "max-buffered-bytes", "4G", \
      "Use this much memory for all request bodies. A body over 1 MiB counts five times while " \
      "it is parsed.", .memory_percent = 40, .minimum = 1) \
    X(seconds, connect_timeout_s, "connect-timeout", "3", \
      "Allow this long to connect to an engine.", .minimum = 0.001) \
    X(seconds, request_timeout_s, "request-timeout-secs", "1800", \
      "Allow this long from a request's arrival to its reply's end, including waits and " \
      "retries.", .minimum = 0.001) \
    X(seconds, pool_idle_timeout_s, "pool-idle-timeout-secs", "2", \
      "Keep an idle engine connection this long; 0 means no reuse. vLLM closes its end after 5 " \
      "s.") \
    X(seconds, client_timeout_s, "client-timeout", "60", \
      "Allow a client this long to send its headers, or to stall while sending or receiving.", \
      .minimum = 0.001) \
    X(seconds, client_idle_timeout_s, "client-idle-timeout", "620", \
      "Keep an idle client connection this long. It should outlast any load balancer's in " \
      "front.", .minimum = 0.001) \
    X(seconds, first_byte_timeout_s, "first-byte-timeout", "600", \
      "Wait this long for a reply's first output; 0 means no limit. Unless given, it applies " \
      "only to streams.") \
    X(seconds, idle_timeout_s, "idle-timeout", "300", \
      "Wait this long for a reply's next output; 0 means no limit.") \
    \
    SECTION("overload", "Rate limits and the queue") \
    X(integer, requests_max, "max-concurrent-requests", "32768", \
      "Carry at most this many requests at once. If given, it is also the rate limit's burst.", \
      .minimum = 1) \
    X(number, requests_per_s, "rate-limit-tokens-per-second", NULL, \
      "Admit this many requests a second.") \
    X(integer, engine_requests_max, "max-engine-requests", NULL, \
      "Send each engine, or each rank, at most this many requests at once.") \
    X(integer, queue_size, "queue-size", "100", \
      "Let this many requests wait for the router's limits, and as many for each model's " \
      "engines; 0 means none.") \
    X(seconds, queue_timeout_s, "queue-timeout-secs", "60", \
      "Let a request wait in the queue this long.") \
    X(seconds, priority_step_s, "queue-priority-step", "5", \
      "Count this much time in the queue as one step of priority.") \
    X(seconds, engine_wait_s, "wait-for-engine", "0", \
      "Queue a request this long while its model has no engine, for scaling from zero.") \
    X(seconds, slow_start_s, "slow-start", "30", \
      "Make least_delay ease a new engine in over this period. An engine that recovers or wakes " \
      "takes 3 s, unless this flag is given.", .policies = "least_delay") \
    \
    SECTION("retries", "Retries and the circuit breaker") \
    X(toggle, disable_retries, "disable-retries", NULL, \
      "Never try a second engine, even if the first could not be reached.") \
    X(toggle, disable_continuation, "disable-stream-continuation", NULL, \
      "When an engine fails, end its streams with an error instead of continuing them " \
      "elsewhere. --disable-retries does this too.") \
    X(size, continuation_bytes_max, "max-continuation-bytes", "256M", \
      "Use this much memory for open streams' requests and output, so that another engine can " \
      "continue them. A stream that does not fit is served, but cannot move.", \
      .memory_percent = 10, .minimum = 1) \
    X(integer, attempts_max, "retry-max-retries", "5", \
      "Make at most this many attempts in all, not counting failures to connect. Under " \
      "production-stack's defaults, an error status is retried only if this flag is given.", \
      .minimum = 1) \
    X(integer, reroutes_max, "max-instance-failover-reroute-attempts", NULL, \
      "Allow this many attempts after the first. This overrides --retry-max-retries, but does " \
      "not cause error statuses to be retried.") \
    X(integer, backoff_ms, "retry-initial-backoff-ms", "50", \
      "Wait this long before the first retry.") \
    X(integer, backoff_ms_max, "retry-max-backoff-ms", "30000", \
      "Never wait longer before a retry.") \
    X(number, backoff_multiplier, "retry-backoff-multiplier", "1.5", \
      "Multiply the wait by this after each retry.", .minimum = 1) \
    X(number, backoff_jitter, "retry-jitter-factor", "0.2", \
      "Vary each wait randomly by this share.", .maximum = 1) \
    X(number, retry_share, "retry-budget", "0.2", \
      "Allow this many retries for each request over the whole fleet, beyond a small reserve.") \
    X(toggle, disable_breaker, "disable-circuit-breaker", NULL, \
      "Never open the breaker, which stops requests to a failing engine.", .needs_restart = true) \
    X(integer, breaker_failures, "cb-failure-threshold", "3", \
      "Open an engine's breaker after this many consecutive faults. If given, a server error " \
      "counts as a fault unless another engine fails the same request.", .minimum = 1) \
    X(seconds, breaker_open_s, "cb-timeout-duration-secs", "2", \
      "Try an engine again this long after its breaker opens, one request at a time.", \
      .minimum = 0.001) \
    X(integer, breaker_successes, "cb-success-threshold", "1", \
      "Close the breaker after this many consecutive good trials.", .minimum = 1) \
    \
    SECTION("batch", "Batch jobs") \
    X(toggle, batches, "enable-batch-api", NULL, \
      "Serve OpenAI's Files and Batches APIs, and run their jobs on idle engines.", \
      .needs_restart = true) \
    X(text, file_storage_path, "file-storage-path", NULL, \
      "Keep files and jobs in this folder. The default is kvroute/batches in the user's state " \
      "directory.", .needs_restart = true) \
    X(size, file_storage_bytes_max, "file-storage-size", "10G", \
      "Refuse uploads and pause jobs when storage reaches this size.", \
      .minimum = 1, .needs_restart = true) \
    X(choice, file_storage, "file-storage-class", NULL, "Choose where files are kept.", \
      .choices = "local_file") \
    X(choice, batch_processor, "batch-processor", NULL, "Choose where jobs run.", \
      .choices = "local") \
    \
    SECTION("recording", "Recording traffic") \
    X(text, recording_path, "record-trace", NULL, \
      "Write each request's times, lengths and keyed block hashes to this file, for " \
      "kvroute simulate and plan.", .needs_restart = true) \
    X(toggle, records_names, "record-trace-names", NULL, \
      "Write the names of models and tenants in the trace, in place of keyed hashes.", \
      .needs_restart = true) \
    X(size, recording_bytes_max, "record-trace-size", "1G", "Stop recording at this file size.", \
      .minimum = 1, .needs_restart = true) \
    X(number, recording_token_bytes, "record-trace-token-bytes", "4", \
      "Record this many bytes of prompt as one token.", \
      .minimum = 1, .maximum = 16, .needs_restart = true) \
    \
    SECTION("shutdown", "Shutdown") \
    X(seconds, shutdown_delay_s, "shutdown-delay", "0", \
      "After SIGTERM, keep taking requests this long while /readiness fails. In a Kubernetes " \
      "pod the default is 5.") \
    X(seconds, shutdown_timeout_s, "shutdown-timeout", "300", \
      "After --shutdown-delay, give open requests this long to finish.") \
    X(toggle, reuse_port, "reuse-port", NULL, \
      "Share the ports with another process that has this flag, to replace it without a gap.", \
      .needs_restart = true) \
    \
    SECTION("tls", "TLS") \
    X(text, tls_certificate, "tls-cert", NULL, \
      "Serve clients over TLS with this PEM certificate chain, which is reread when it changes.", \
      .is_guard = true, .needs_restart = true) \
    X(text, tls_key, "tls-key", NULL, "Give the private key of --tls-cert.", \
      .needs_restart = true) \
    X(text, engine_authority, "engine-tls-ca", NULL, \
      "Verify https:// engines with this PEM bundle instead of the system's.", \
      .needs_restart = true) \
    X(text, engine_certificate, "engine-tls-cert", NULL, "Show engines this client certificate.", \
      .needs_restart = true) \
    X(text, engine_tls_key, "engine-tls-key", NULL, "Give the private key of --engine-tls-cert.", \
      .needs_restart = true) \
    \
    SECTION("access", "Keys, tenants and admin access") \
    X(text, client_keys_path, "client-api-keys-file", NULL, \
      "Require a client key, and accept each line of this file.", .is_guard = true) \
    X(list, client_keys, "client-api-keys", NULL, \
      "Require a client key, and accept these. Prefer the variable, since other users can read " \
      "a command line.", \
      .environment = "KVROUTE_CLIENT_API_KEYS", .is_secret = true, .is_guard = true) \
    X(text, tenants_path, "tenants-file", NULL, \
      "Read tenants' keys, shares and quotas from this YAML or JSON file.", .is_guard = true) \
    X(text, tenant_header, "tenant-header", NULL, \
      "Let a gateway name each request's tenant in this header.", .is_guard = true) \
    X(words, gateway_networks, "tenant-header-allow", NULL, \
      "Believe --tenant-header only from these networks, such as 10.0.0.0/8.", .is_guard = true) \
    X(text, tenant_secret, "tenant-secret", NULL, \
      "Encrypt the ids of tenants' stored objects with this secret, which every replica must " \
      "share.", .environment = "KVROUTE_TENANT_SECRET", .is_secret = true, .is_guard = true) \
    X(words, validation_urls, "api-key-validation-urls", NULL, \
      "Also accept a client key if a GET of one of these URLs with that key gives 200.", \
      .environment = "API_KEY_VALIDATION_URLS", .is_guard = true, .needs_restart = true) \
    X(seconds, validation_lifetime_s, "api-key-cache-lifetime", "60", \
      "Remember a validated key this long, and a refused one a tenth as long.", \
      .needs_restart = true) \
    X(words, cors_origins, "cors-allowed-origins", NULL, \
      "Let web pages from these origins, or * for all, call the router. Otherwise a page needs " \
      "a key.", .may_be_bare = true) \
    X(text, admin_key, "admin-key", NULL, \
      "Require this key on the routes that change the router's state.", \
      .environment = "KVROUTE_ADMIN_KEY", .is_secret = true, .is_guard = true) \
    X(words, admin_networks, "admin-allow", NULL, \
      "Let these networks, such as 10.0.0.0/8, use the admin routes without --admin-key.", \
      .is_guard = true) \
    \
    SECTION("tracing", "OpenTelemetry tracing") \
    X(text, otel_endpoint, "otel-endpoint", NULL, \
      "Export OpenTelemetry spans to the collector at this HOST:PORT or URL.", \
      .needs_restart = true) \
    X(toggle, enable_trace, "enable-trace", NULL, \
      "Export spans to --otlp-traces-endpoint.", .needs_restart = true) \
    X(text, otlp_endpoint, "otlp-traces-endpoint", NULL, \
      "Name the collector for --enable-trace. The default is OTEL_EXPORTER_OTLP_ENDPOINT, then " \
      "localhost.", .needs_restart = true) \
    X(choice, otel_protocol, "otel-protocol", NULL, \
      "Export by this protocol. The default is OTEL_EXPORTER_OTLP_PROTOCOL, then grpc.", \
      .choices = "grpc,http/protobuf", .needs_restart = true) \
    X(text, otel_headers, "otel-headers", NULL, \
      "Send the collector these headers, as NAME=VALUE,NAME=VALUE with percent-encoded values. " \
      "The default is OTEL_EXPORTER_OTLP_HEADERS.", .is_secret = true, .needs_restart = true) \
    X(text, otel_service, "otel-service-name", "vllm-router", "Give spans this service name.", \
      .environment = "OTEL_SERVICE_NAME", .needs_restart = true) \
    X(toggle, otel_secure, "otel-secure", NULL, \
      "Reach the collector over TLS, as an https:// URL also does.", .needs_restart = true) \
    X(text, otel_authority, "otel-tls-ca", NULL, \
      "Verify the collector with this PEM bundle instead of the system's.", .needs_restart = true) \
    X(text, otel_certificate, "otel-tls-cert", NULL, \
      "Show the collector this PEM certificate chain.", .needs_restart = true) \
    X(text, otel_key, "otel-tls-key", NULL, "Give the PEM key of --otel-tls-cert.", \
      .needs_restart = true) \
    X(number, otel_sampling, "otel-sampling-ratio", "1", \
      "Trace this share of requests, where the client has not decided.", \
      .maximum = 1, .needs_restart = true) \
    X(words, otel_excluded_paths, "otel-excluded-paths", NULL, \
      "Do not trace these paths. The router's own are never traced.", .may_be_bare = true) \
    X(seconds, otel_interval_s, "otel-export-interval", "0.5", \
      "Export this often, unless a batch fills sooner.", .minimum = 0.001, .needs_restart = true) \
    X(seconds, otel_timeout_s, "otel-export-timeout", "10", "Allow each export this long.", \
      .minimum = 0.001, .needs_restart = true) \
    X(size, otel_buffer_bytes, "otel-buffer-memory", "8M", \
      "Use this much memory for spans awaiting export. Further spans are dropped and counted.", \
      .minimum = 16384, .needs_restart = true) \
    \
    SECTION("explanations", "Explaining decisions") \
    X(integer, recent_decisions, "recent-decisions", "1000", \
      "Keep this many ended requests for /kvroute/decisions, at about 1 KiB each.", \
      .maximum = 100000) \
    X(toggle, explain_misses, "explain-misses", NULL, \
      "Find the cause of each cache miss, even if the policy ignores caches. Routing does not " \
      "change.") \
    X(toggle, decision_headers, "decision-headers", NULL, \
      "Tell clients the engine and the decision, in x-kvroute-* headers.") \
    X(text, access_log_path, "access-log", NULL, \
      "Write a line for each request to this file, or with - to standard output. SIGHUP reopens " \
      "the file.", .needs_restart = true) \
    X(choice, access_log_format, "access-log-format", NULL, \
      "Override --log-format for the access log.", .choices = "text,json", .needs_restart = true) \
    \
    SECTION("logging", "Logging") \
    X(toggle, log_stats, "log-stats", NULL, "Log a summary of each engine periodically.") \
    X(seconds, log_stats_interval_s, "log-stats-interval", "10", "Log the summaries this often.", \
      .minimum = 0.001) \
    X(choice, log_level, "log-level", "info", \
      "Log messages of at least this severity. Under vllm-project/router's defaults, RUST_LOG " \
      "overrides it.", .choices = "trace,debug,info,warn,warning,error,critical") \
    X(choice, log_format, "log-format", "text", "Write the log in this format.", \
      .choices = "text,json", .needs_restart = true) \
    X(text, log_folder, "log-dir", NULL, \
      "Also write the log in this folder, to a daily vllm-router.YYYY-MM-DD file.", \
      .needs_restart = true) \
    \
    FOREIGN_OPTIONS(X, SECTION)
/* clang-format on */
