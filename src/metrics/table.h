/*
 * Every metric: identifier, type, name, label names, help. Names that start with `vllm:` or
 * `vllm_router_` are those of the routers that kvroute replaces, so that dashboards keep working.
 * A help text begins with a verb whose subject is the metric: Counts, Shows, Is or Measures.
 * derived.c lists those that are never recorded, but follow from others.
 */
#pragma once

/* clang-format off */
#define METRICS(X) \
    X(ROUTING_DECISIONS, COUNTER, "vllm:routing_decisions_total", "algorithm,decision,reason", \
      "Counts requests sent to engines, by why the engine was chosen.") \
    X(LEG_DECISIONS, COUNTER, "kvroute_leg_decisions_total", "role,algorithm,decision,reason", \
      "Counts a split fleet's prefill and decode attempts, by the policy's own reason.") \
    X(INCOMING_REQUESTS, COUNTER, "vllm:num_incoming_requests_total", "model", \
      "Counts requests for a model, whether or not it has an engine.") \
    X(REQUESTS, COUNTER, "vllm_router_requests_total", "route", \
      "Counts requests answered in full with a 2xx status.") \
    X(REQUEST_ERRORS, COUNTER, "vllm_router_request_errors_total", "route,error_type", \
      "Counts requests that did not end in a whole 2xx reply.") \
    X(GENERATE_SECONDS, ROUTER_HISTOGRAM, "vllm_router_generate_duration_seconds", "", \
      "Measures the time from a successful request's arrival to its reply's headers.") \
    X(EMBEDDINGS, COUNTER, "vllm_router_embeddings_total", "", \
      "Counts successful requests to /v1/embeddings.") \
    X(EMBEDDINGS_SECONDS, ROUTER_HISTOGRAM, "vllm_router_embeddings_duration_seconds", "", \
      "Measures how long successful embeddings requests took.") \
    X(EMBEDDINGS_ERRORS, COUNTER, "vllm_router_embeddings_errors_total", "error_type", \
      "Counts failed embeddings requests by status, such as http_503.") \
    X(EMBEDDINGS_IN_FLIGHT, GAUGE, "vllm_router_embeddings_queue_size", "", \
      "Shows the embeddings requests that have not finished.") \
    X(SPLIT_REQUESTS, COUNTER, "vllm_router_pd_requests_total", "route", \
      "Counts requests to a split fleet, however they ended.") \
    X(SPLIT_SECONDS, ROUTER_HISTOGRAM, "vllm_router_pd_request_duration_seconds", "route", \
      "Measures a split fleet's requests from arrival to end.") \
    X(SPLIT_ERRORS, COUNTER, "vllm_router_pd_errors_total", "error_type", \
      "Counts a split fleet's requests that found no engine, as server_selection.") \
    X(PREFILL_DISPATCHES, COUNTER, "vllm_router_pd_prefill_requests_total", "worker", \
      "Counts prefill attempts.") \
    X(PREFILL_ERRORS, COUNTER, "vllm_router_pd_prefill_errors_total", "worker", \
      "Counts prefill attempts that got an error status or no whole reply.") \
    X(DECODE_DISPATCHES, COUNTER, "vllm_router_pd_decode_requests_total", "worker", \
      "Counts decode attempts.") \
    X(DECODE_ERRORS, COUNTER, "vllm_router_pd_decode_errors_total", "worker", \
      "Counts decode attempts that got an error status or no whole reply.") \
    X(POLICY_DISPATCHES, COUNTER, "vllm_router_policy_decisions_total", "policy,worker", \
      "Counts requests sent to the engine, by policy.") \
    X(WORKER_DISPATCHES, COUNTER, "vllm_router_processed_requests_total", "worker", \
      "Counts requests sent to the engine.") \
    X(IMBALANCES, COUNTER, "vllm_router_load_balancing_events_total", "", \
      "Counts the times that cache_aware chose by load because the fleet was out of balance.") \
    X(REQUESTS_IN_FLIGHT, GAUGE, "kvroute_requests_in_flight", "", \
      "Shows the requests that have been read and have not finished.") \
    X(REQUESTS_QUEUED, GAUGE, "kvroute_requests_queued", "", \
      "Shows the requests that wait in the router for a limit or an engine, or are held.") \
    X(REQUESTS_HELD, GAUGE, "kvroute_requests_held", "", \
      "Shows the queued requests that are no backlog, because they wait for idle time or for " \
      "the moment that suits --ttft-objective.") \
    X(MODEL_HELD, GAUGE, "kvroute_model_requests_held", "model,reason", \
      "Shows all held requests, by what they wait for: cache_room, turn, objective or " \
      "idle_time.") \
    X(ENGINES_NEEDED, GAUGE, "kvroute_engines_needed", "model,role", \
      "Shows how many engines this router's traffic needs now. An autoscaler sums it over " \
      "replicas. The role is whole, or in a split fleet prefill or decode.") \
    X(QUEUE_SECONDS, HISTOGRAM, "kvroute_queue_seconds", "", \
      "Measures the time that requests spend in the router's queue.") \
    X(RELOADS, COUNTER, "kvroute_config_reloads_total", "result", \
      "Counts attempts to reload the settings, as success or failure.") \
    X(LAST_RELOAD_SUCCESSFUL, GAUGE, "kvroute_config_last_reload_successful", "", \
      "Is 0 if the last reload was refused, so that older settings are in force.") \
    X(RECORDING_LOSSES, COUNTER, "kvroute_unrecorded_requests_total", "", \
      "Counts requests that --record-trace left out because the file was full or stalled.") \
    X(BATCH_LINES, COUNTER, "kvroute_batch_lines_total", "outcome", \
      "Counts tries of batch jobs' lines, as completed, failed, or postponed to be tried again.") \
    X(RETRIES, COUNTER, "vllm_router_retries_total", "route", \
      "Counts attempts after a request's first.") \
    X(RETRIES_EXHAUSTED, COUNTER, "vllm_router_retries_exhausted_total", "route", \
      "Counts requests that failed because their attempts or the fleet's retry budget ran out.") \
    X(BACKOFF_SECONDS, ROUTER_HISTOGRAM, "vllm_router_retry_backoff_duration_seconds", "attempt", \
      "Measures the wait after a failed attempt.") \
    X(BREAKER_OUTCOMES, COUNTER, "vllm_router_cb_outcomes_total", "worker,outcome", \
      "Counts attempts as the circuit breaker judges them: success or failure.") \
    X(BREAKER_STATE, GAUGE, "vllm_router_cb_state", "worker", \
      "Is 0 while the engine's circuit breaker is closed, 1 while open, and 2 while half open.") \
    X(BREAKER_TRANSITIONS, COUNTER, "vllm_router_cb_state_transitions_total", "worker,from,to", \
      "Counts changes in the state of the engine's circuit breaker.") \
    X(STREAMS_MOVED, COUNTER, "kvroute_streams_moved_total", "cause", \
      "Counts streams that another engine continued. The causes are broken and drained.") \
    X(STREAMS_NOT_MOVED, COUNTER, "kvroute_streams_not_moved_total", "cause,reason", \
      "Counts streams that could not be continued, and so ended in an error or stayed on a " \
      "drained engine.") \
    X(STREAMS_UNKEPT, COUNTER, "kvroute_streams_over_budget_total", "", \
      "Counts streams that did not fit in --max-continuation-bytes, and so could not have " \
      "moved.") \
    X(ENGINE_FAULTS, COUNTER, "kvroute_engine_faults_total", "server,kind", \
      "Counts failures that were the engine's fault and not the request's. The kinds are " \
      "refused, error, lost and stalled.") \
    X(ATTEMPT_ERRORS, COUNTER, "vllm:request_errors_total", "server,model,error_type", \
      "Counts attempts that got no whole reply from the engine, or an error event in their " \
      "stream.") \
    X(ATTEMPT_SECONDS, STACK_HISTOGRAM, "vllm:request_latency_seconds", "server,model,status", \
      "Measures each attempt from its dispatch to its end.") \
    X(FIRST_TOKEN_SECONDS, HISTOGRAM, "kvroute_time_to_first_token_seconds", "server,model", \
      "Measures the time from a request's arrival to the first event of its stream.") \
    X(INPUT_TOKENS, COUNTER, "vllm:input_tokens_total", "server,model", \
      "Counts prompt tokens, from replies that report usage.") \
    X(OUTPUT_TOKENS, COUNTER, "vllm:output_tokens_total", "server,model", \
      "Counts generated tokens, from replies that report usage.") \
    X(CACHED_TOKENS, COUNTER, "kvroute_cached_tokens_total", "server,model", \
      "Counts prompt tokens that the engine says it took from its cache.") \
    X(RUNNING, GAUGE, "vllm:num_requests_running", "server", \
      "Shows this router's requests on the engine.") \
    X(PREFILLING, GAUGE, "vllm:num_prefill_requests", "server", \
      "Shows this router's requests on the engine whose reply has not begun.") \
    X(DECODING, GAUGE, "vllm:num_decoding_requests", "server", \
      "Shows this router's requests on the engine whose reply has begun.") \
    X(REQUEST_RATE, GAUGE, "vllm:current_qps", "server", \
      "Shows the requests sent to the engine each second, over --request-stats-window.") \
    X(MEAN_LATENCY, GAUGE, "vllm:avg_latency", "server", \
      "Shows the mean seconds from dispatch to the end of recent successful requests, or -1 " \
      "before the first.") \
    X(MEAN_DECODING, GAUGE, "vllm:avg_decoding_length", "server", \
      "Shows the mean seconds from first token to end in recent successful streams, or -1 " \
      "before the first.") \
    X(MEAN_TOKEN_GAP, GAUGE, "vllm:avg_itl", "server", \
      "Shows the mean seconds between tokens in recent successful streams that report usage, or " \
      "-1 before the first.") \
    X(WAITING, GAUGE, "vllm:num_requests_waiting", "model_name", \
      "Shows the held requests that would otherwise wait in an engine. It is absent while there " \
      "are none.") \
    X(ENGINE_SWAPPED, GAUGE, "vllm:num_requests_swapped", "server", \
      "Shows the requests that the engine says it has swapped out, as only old engines do.") \
    X(ENGINE_QUERIES, GAUGE, "vllm:gpu_prefix_cache_queries_total", "server", \
      "Shows the engine's own count of tokens looked up in its prefix cache.") \
    X(ENGINE_HITS, GAUGE, "vllm:gpu_prefix_cache_hits_total", "server", \
      "Shows the engine's own count of tokens found in its prefix cache.") \
    X(ENGINE_HIT_RATE, GAUGE, "vllm:gpu_prefix_cache_hit_rate", "server", \
      "Shows the engine's cache hits divided by its queries, or else the rate that it reports.") \
    X(HEALTHY_PODS, GAUGE, "vllm:healthy_pods_total", "server", \
      "Is 1 if the engine is healthy, and 0 if it is not or all its models fail their probes.") \
    X(WORKER_RUNNING, GAUGE, "vllm_router_running_requests", "worker", \
      "Shows this router's requests on the engine.") \
    X(WORKER_HEALTH, GAUGE, "vllm_router_worker_health", "worker", \
      "Is 1 if the engine is healthy, and otherwise 0.") \
    X(ACTIVE_WORKERS, GAUGE, "vllm_router_active_workers", "", \
      "Shows how many engines the fleet has, healthy or not.") \
    X(MOST_RUNNING, GAUGE, "vllm_router_max_load", "", \
      "Shows this router's requests on the healthy engine that has the most.") \
    X(FEWEST_RUNNING, GAUGE, "vllm_router_min_load", "", \
      "Shows this router's requests on the healthy engine that has the fewest.") \
    X(HOST_CPU, GAUGE, "router_cpu_usage_percent", "", \
      "Shows the whole machine's CPU use since the last scrape.") \
    X(HOST_MEMORY, GAUGE, "router_memory_usage_percent", "", \
      "Shows how much of the machine's memory is in use.") \
    X(HOST_DISK, GAUGE, "router_disk_usage_percent", "", \
      "Shows how full the machine's root file system is.") \
    X(PROCESS_CPU, COUNTER, "process_cpu_seconds_total", "", "Counts the router's own CPU time.") \
    X(PROCESS_MEMORY, GAUGE, "process_resident_memory_bytes", "", \
      "Shows the router's resident memory.") \
    X(ENGINE_ASLEEP, GAUGE, "kvroute_engine_asleep", "server", \
      "Is 1 if the engine is asleep, and otherwise 0.") \
    X(ENGINE_WAITING, GAUGE, "kvroute_engine_waiting_requests", "server", \
      "Shows the requests in the engine's own queue at its last scrape, whoever sent them.") \
    X(ENGINE_CACHE_USAGE, GAUGE, "kvroute_engine_cache_usage_ratio", "server", \
      "Shows the share of KV cache that running requests take on the engine's fullest rank.") \
    X(ENGINE_CACHE_TOKENS, GAUGE, "kvroute_engine_cache_tokens", "server", \
      "Shows the size that the router assumes for the engine's KV cache, over all its tiers.") \
    X(ENGINE_FOREIGN, GAUGE, "kvroute_engine_foreign_requests", "server", \
      "Shows the requests in the engine's last scrape that came through neither this router nor " \
      "its replicas.") \
    X(ENGINE_SAMPLE_AGE, GAUGE, "kvroute_engine_sample_age_seconds", "server", \
      "Shows the time since the engine's load was last scraped or, if never, since the engine " \
      "joined.") \
    X(ENGINE_RESTARTS, COUNTER, "kvroute_engine_restarts_total", "server", \
      "Counts the times that the engine was seen to have lost its cache.") \
    X(PROMPT_TOKENS, COUNTER, "kvroute_prompt_tokens_total", "cause", \
      "Counts prompt tokens as cached, or by why they missed: their holder was busy, they were " \
      "evicted or lost with an engine, or they were unseen. Tokens that were not looked up are " \
      "unexplained.") \
    X(PREDICTED_TOKENS, COUNTER, "kvroute_predicted_cached_tokens_total", "server,model", \
      "Counts the cached tokens that the router expected, over the replies in " \
      "kvroute_cached_tokens_total.") \
    X(TOKEN_SOURCES, COUNTER, "kvroute_token_sources_total", "source", \
      "Counts prompts by where their token ids for cache feeds came from: request, memory, " \
      "engine, earlier_turn or none.") \
    X(TOKENIZER_CALLS, COUNTER, "kvroute_tokenizer_calls_total", "outcome", \
      "Counts prompts that an engine was asked to tokenize.") \
    X(COORDINATOR_LOOKUPS, COUNTER, "kvroute_coordinator_lookups_total", "outcome", \
      "Counts lookups at LMCache's coordinator, as success, failure or late.") \
    X(SPANS, COUNTER, "kvroute_spans_total", "outcome", \
      "Counts tracing spans as exported, rejected by the collector, failed on every try, or " \
      "overflowed.") \
    X(SPAN_EXPORTS, COUNTER, "kvroute_span_exports_total", "outcome", \
      "Counts tries at sending a batch of spans, as success or failure.") \
    X(FEED_LOOKUPS, COUNTER, "kvroute_feed_lookups_total", "outcome", \
      "Counts prompts looked up in what cache feeds report, as match or miss.") \
    X(FEED_BLOCKS, GAUGE, "kvroute_feed_blocks", "server", \
      "Shows how many blocks the engine holds, according to cache feeds.") \
    X(FEED_AGE, GAUGE, "kvroute_feed_age_seconds", "server", \
      "Shows the time since a cache feed last reported on the engine.") \
    X(FEED_MESSAGES, COUNTER, "kvroute_feed_messages_total", "feed", \
      "Counts messages received from kv_events, lmcache or registration.") \
    X(FEED_DROPPED, COUNTER, "kvroute_feed_dropped_total", "feed,cause", \
      "Counts a feed's messages or blocks that were not indexed, such as malformed ones.") \
    X(FEED_GAPS, COUNTER, "kvroute_feed_gaps_total", "feed,outcome", \
      "Counts gaps in a feed's sequence, as repaired or lost.") \
    X(FEED_RESETS, COUNTER, "kvroute_feed_resets_total", "feed,cause", \
      "Counts the times that all of a cache's blocks were forgotten.") \
    X(FEED_BLOCK_SIZE_MISMATCHES, COUNTER, "kvroute_feed_block_size_mismatches_total", "server", \
      "Counts the times that an engine's block size was found to differ from " \
      "--kv-event-block-size.") \
    X(DISCOVERY_AGE, GAUGE, "kvroute_discovery_sync_age_seconds", "source", \
      "Shows the time since pods, services, endpoints or dns were last known to be current.") \
    X(DISCOVERY_ERRORS, COUNTER, "kvroute_discovery_errors_total", "source,cause", \
      "Counts failed lists, watches, lookups and label changes, and engines that did not fit in " \
      "the fleet.") \
    X(LMCACHE_WORKERS, GAUGE, "kvroute_lmcache_workers", "state", \
      "Shows the known LMCache workers, as mapped to an engine or unmapped.") \
    X(TENANT_REQUESTS, COUNTER, "kvroute_tenant_requests_total", "tenant,model", \
      "Counts the tenant's ended requests that were within its quotas.") \
    X(TENANT_PROMPT_TOKENS, COUNTER, "kvroute_tenant_prompt_tokens_total", "tenant,model", \
      "Counts the tokens in the tenant's prompts.") \
    X(TENANT_CACHED_TOKENS, COUNTER, "kvroute_tenant_cached_tokens_total", "tenant,model", \
      "Counts the tenant's prompt tokens that engines reported as cached.") \
    X(TENANT_OUTPUT_TOKENS, COUNTER, "kvroute_tenant_output_tokens_total", "tenant,model", \
      "Counts the tokens in the replies to the tenant.") \
    X(TENANT_ESTIMATED_TOKENS, COUNTER, "kvroute_tenant_estimated_tokens_total", "tenant,model", \
      "Counts the tenant's prompt and output tokens that are estimates, because no engine " \
      "counted them.") \
    X(TENANT_REFUSALS, COUNTER, "kvroute_tenant_refusals_total", "tenant,limit", \
      "Counts requests that were refused with 429 at one of the tenant's limits.") \
    X(TENANT_IN_FLIGHT, GAUGE, "kvroute_tenant_requests_in_flight", "tenant", \
      "Shows the tenant's open requests, including those that wait in the router.") \
    X(SHARED_CONNECTED, GAUGE, "kvroute_shared_state_connected", "", \
      "Is 1 while the store of --shared-state answers, and 0 while this replica is on its own.") \
    X(SHARED_PEERS, GAUGE, "kvroute_shared_state_peers", "", \
      "Shows how many other replicas have been heard from within --shared-state-timeout.") \
    X(SHARED_PEER_REQUESTS, GAUGE, "kvroute_shared_state_peer_requests", "", \
      "Shows other replicas' requests in flight on this replica's engines.") \
    X(SHARED_FAILURES, COUNTER, "kvroute_shared_state_failures_total", "cause", \
      "Counts failed connections to the store, as unreachable, closed, timeout, refused or " \
      "malformed.") \
    X(SHARED_RECORDS, COUNTER, "kvroute_shared_state_records_total", "direction,kind", \
      "Counts records sent to the store, and other replicas' records received and applied.") \
    X(SHARED_BYTES, COUNTER, "kvroute_shared_state_bytes_total", "direction", \
      "Counts the bytes exchanged with the store, apart from those of TLS.") \
    X(SHARED_DROPPED, COUNTER, "kvroute_shared_state_dropped_total", "cause", \
      "Counts shared records or batches that were not sent or not applied, such as unreadable " \
      "ones.") \
    X(SHARED_DELAY_SECONDS, HISTOGRAM, "kvroute_shared_state_delay_seconds", "", \
      "Measures the time from another replica's placement until this replica knew of it.") \
    X(FEED_BYTES, GAUGE, "kvroute_feed_bytes", "", \
      "Shows the memory in use for the blocks that cache feeds report.") \
    X(BUFFERED_BYTES, GAUGE, "kvroute_buffered_bytes", "", \
      "Shows the memory charged to request bodies.") \
    X(CONTINUATION_BYTES, GAUGE, "kvroute_continuation_bytes", "", \
      "Shows the memory that holds open streams' requests and output, so that the streams can " \
      "move.") \
    X(INDEX_BYTES, GAUGE, "kvroute_index_bytes", "", \
      "Shows the memory set aside for the history of which engine was sent which prefix.")
/* clang-format on */
