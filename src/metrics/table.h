/*
 * Every metric: identifier, type, name, label names, help. Names that start with `vllm:` or
 * `vllm_router_` are those of the routers that kvroute replaces, so that dashboards keep working.
 * derived.c lists those that are never recorded, but follow from others.
 */
#pragma once

/* clang-format off */
#define METRICS(X) \
    X(ROUTING_DECISIONS, COUNTER, "vllm:routing_decisions_total", "algorithm,decision,reason", \
      "Dispatches, by the path that chose the engine.") \
    X(LEG_DECISIONS, COUNTER, "kvroute_leg_decisions_total", "role,algorithm,decision,reason", \
      "The dispatches whose reason above is prefill or decode, by the policy's own reason.") \
    X(INCOMING_REQUESTS, COUNTER, "vllm:num_incoming_requests_total", "model", \
      "Requests for a model, whether or not it has an engine.") \
    X(REQUESTS, COUNTER, "vllm_router_requests_total", "route", \
      "Requests answered in full with a 2xx status.") \
    X(REQUEST_ERRORS, COUNTER, "vllm_router_request_errors_total", "route,error_type", \
      "Requests that ended in any other way.") \
    X(GENERATE_SECONDS, ROUTER_HISTOGRAM, "vllm_router_generate_duration_seconds", "", \
      "Time from the arrival of a request that succeeded to its reply's headers.") \
    X(EMBEDDINGS, COUNTER, "vllm_router_embeddings_total", "", \
      "Requests to /v1/embeddings that succeeded.") \
    X(EMBEDDINGS_SECONDS, ROUTER_HISTOGRAM, "vllm_router_embeddings_duration_seconds", "", \
      "The time that they took.") \
    X(EMBEDDINGS_ERRORS, COUNTER, "vllm_router_embeddings_errors_total", "error_type", \
      "Those that did not succeed, by status, such as http_503.") \
    X(EMBEDDINGS_IN_FLIGHT, GAUGE, "vllm_router_embeddings_queue_size", "", \
      "Those not yet finished.") \
    X(SPLIT_REQUESTS, COUNTER, "vllm_router_pd_requests_total", "route", \
      "Requests to a split fleet, however they ended.") \
    X(SPLIT_SECONDS, ROUTER_HISTOGRAM, "vllm_router_pd_request_duration_seconds", "route", \
      "Time from their arrival to their end.") \
    X(SPLIT_ERRORS, COUNTER, "vllm_router_pd_errors_total", "error_type", \
      "Those that found no engine, as server_selection.") \
    X(PREFILL_DISPATCHES, COUNTER, "vllm_router_pd_prefill_requests_total", "worker", \
      "Prefill attempts.") \
    X(PREFILL_ERRORS, COUNTER, "vllm_router_pd_prefill_errors_total", "worker", \
      "Those that got an error status or no whole reply.") \
    X(DECODE_DISPATCHES, COUNTER, "vllm_router_pd_decode_requests_total", "worker", \
      "Decode attempts.") \
    X(DECODE_ERRORS, COUNTER, "vllm_router_pd_decode_errors_total", "worker", \
      "Those that got an error status or no whole reply.") \
    X(POLICY_DISPATCHES, COUNTER, "vllm_router_policy_decisions_total", "policy,worker", \
      "Dispatches to the worker, by policy.") \
    X(WORKER_DISPATCHES, COUNTER, "vllm_router_processed_requests_total", "worker", \
      "Dispatches to the worker.") \
    X(IMBALANCES, COUNTER, "vllm_router_load_balancing_events_total", "", \
      "Times that cache_aware went by load because the fleet was out of balance.") \
    X(REQUESTS_IN_FLIGHT, GAUGE, "kvroute_requests_in_flight", "", \
      "Requests read and not yet finished.") \
    X(REQUESTS_QUEUED, GAUGE, "kvroute_requests_queued", "", \
      "Those of them that wait for a limit or for an engine, or are held.") \
    X(REQUESTS_HELD, GAUGE, "kvroute_requests_held", "", \
      "Those of the queued that are no backlog: they are held for the moment that suits " \
      "--ttft-objective, or for idle time.") \
    X(MODEL_HELD, GAUGE, "kvroute_model_requests_held", "model,reason", \
      "All held requests, by what they wait for: cache_room, turn, objective or idle_time.") \
    X(QUEUE_SECONDS, HISTOGRAM, "kvroute_queue_seconds", "", "Time spent in the queue.") \
    X(RELOADS, COUNTER, "kvroute_config_reloads_total", "result", \
      "Attempts to reload the settings: success or failure.") \
    X(LAST_RELOAD_SUCCESSFUL, GAUGE, "kvroute_config_last_reload_successful", "", \
      "0 if the last one was refused, so that older settings are in force.") \
    X(RECORDING_LOSSES, COUNTER, "kvroute_unrecorded_requests_total", "", \
      "Requests that --record-trace left out, because the file was full or stalled.") \
    X(BATCH_LINES, COUNTER, "kvroute_batch_lines_total", "outcome", \
      "Tries of batch jobs' lines: completed, failed, or postponed to be tried again.") \
    X(RETRIES, COUNTER, "vllm_router_retries_total", "route", "Attempts after the first.") \
    X(RETRIES_EXHAUSTED, COUNTER, "vllm_router_retries_exhausted_total", "route", \
      "Requests that failed because their attempts or the fleet's retry budget ran out.") \
    X(BACKOFF_SECONDS, ROUTER_HISTOGRAM, "vllm_router_retry_backoff_duration_seconds", "attempt", \
      "The wait after a failed attempt.") \
    X(BREAKER_OUTCOMES, COUNTER, "vllm_router_cb_outcomes_total", "worker,outcome", \
      "Attempts as the circuit breaker judges them: success or failure.") \
    X(BREAKER_STATE, GAUGE, "vllm_router_cb_state", "worker", \
      "The circuit breaker: 0 closed, 1 open, 2 half open.") \
    X(BREAKER_TRANSITIONS, COUNTER, "vllm_router_cb_state_transitions_total", "worker,from,to", \
      "Changes of that state.") \
    X(STREAMS_MOVED, COUNTER, "kvroute_streams_moved_total", "cause", \
      "Streams that another engine has continued. The causes are broken and drained.") \
    X(STREAMS_NOT_MOVED, COUNTER, "kvroute_streams_not_moved_total", "cause,reason", \
      "Streams that could not be continued, and so ended in an error or stayed on a drained " \
      "engine.") \
    X(STREAMS_UNKEPT, COUNTER, "kvroute_streams_over_budget_total", "", \
      "Streams that did not fit in --max-continuation-bytes, and so could not have moved.") \
    X(ENGINE_FAULTS, COUNTER, "kvroute_engine_faults_total", "server,kind", \
      "Failures that were found to be the engine's fault and not the request's. The kinds are " \
      "refused, error, lost and stalled.") \
    X(ATTEMPT_ERRORS, COUNTER, "vllm:request_errors_total", "server,model,error_type", \
      "Attempts that got no whole reply from the engine, or an error event in their stream.") \
    X(ATTEMPT_SECONDS, STACK_HISTOGRAM, "vllm:request_latency_seconds", "server,model,status", \
      "Time from dispatch to the end of each attempt.") \
    X(FIRST_TOKEN_SECONDS, HISTOGRAM, "kvroute_time_to_first_token_seconds", "server,model", \
      "Time from a request's arrival to the first event of its stream.") \
    X(INPUT_TOKENS, COUNTER, "vllm:input_tokens_total", "server,model", \
      "Prompt tokens, from replies that report usage.") \
    X(OUTPUT_TOKENS, COUNTER, "vllm:output_tokens_total", "server,model", \
      "Generated tokens, from replies that report usage.") \
    X(CACHED_TOKENS, COUNTER, "kvroute_cached_tokens_total", "server,model", \
      "Prompt tokens that the engine says it took from its cache.") \
    X(RUNNING, GAUGE, "vllm:num_requests_running", "server", \
      "This router's requests on the engine.") \
    X(PREFILLING, GAUGE, "vllm:num_prefill_requests", "server", \
      "Those of them that have no reply byte yet.") \
    X(DECODING, GAUGE, "vllm:num_decoding_requests", "server", \
      "Those of them whose reply has begun.") \
    X(REQUEST_RATE, GAUGE, "vllm:current_qps", "server", \
      "Dispatches a second, over --request-stats-window.") \
    X(MEAN_LATENCY, GAUGE, "vllm:avg_latency", "server", \
      "Mean seconds from dispatch to the end of recent successes; -1 before the first.") \
    X(MEAN_DECODING, GAUGE, "vllm:avg_decoding_length", "server", \
      "The same from the first token, for streams.") \
    X(MEAN_TOKEN_GAP, GAUGE, "vllm:avg_itl", "server", \
      "The same between tokens, for streams that report usage.") \
    X(WAITING, GAUGE, "vllm:num_requests_waiting", "model_name", \
      "Held requests that would otherwise wait in an engine. Absent while there are none.") \
    X(ENGINE_SWAPPED, GAUGE, "vllm:num_requests_swapped", "server", \
      "Requests that the engine says it has swapped out, as only old ones do.") \
    X(ENGINE_QUERIES, GAUGE, "vllm:gpu_prefix_cache_queries_total", "server", \
      "The engine's own count of tokens looked up in its prefix cache.") \
    X(ENGINE_HITS, GAUGE, "vllm:gpu_prefix_cache_hits_total", "server", \
      "Its count of those found there.") \
    X(ENGINE_HIT_RATE, GAUGE, "vllm:gpu_prefix_cache_hit_rate", "server", \
      "The one over the other, or else the rate that it gives.") \
    X(HEALTHY_PODS, GAUGE, "vllm:healthy_pods_total", "server", \
      "1 if the engine is healthy, unless all its models fail their probes; else 0.") \
    X(WORKER_RUNNING, GAUGE, "vllm_router_running_requests", "worker", \
      "This router's requests on the worker.") \
    X(WORKER_HEALTH, GAUGE, "vllm_router_worker_health", "worker", \
      "1 if the worker is healthy, else 0.") \
    X(ACTIVE_WORKERS, GAUGE, "vllm_router_active_workers", "", \
      "Workers in the fleet, healthy or not.") \
    X(MOST_RUNNING, GAUGE, "vllm_router_max_load", "", \
      "This router's requests on the healthy worker that has the most.") \
    X(FEWEST_RUNNING, GAUGE, "vllm_router_min_load", "", "And on the one that has the fewest.") \
    X(HOST_CPU, GAUGE, "router_cpu_usage_percent", "", \
      "The whole machine's CPU use since the last scrape.") \
    X(HOST_MEMORY, GAUGE, "router_memory_usage_percent", "", "Its memory in use.") \
    X(HOST_DISK, GAUGE, "router_disk_usage_percent", "", "Its root file system in use.") \
    X(PROCESS_CPU, COUNTER, "process_cpu_seconds_total", "", "The router's own CPU time.") \
    X(PROCESS_MEMORY, GAUGE, "process_resident_memory_bytes", "", "Its resident memory.") \
    X(ENGINE_ASLEEP, GAUGE, "kvroute_engine_asleep", "server", "1 if the engine sleeps, else 0.") \
    X(ENGINE_WAITING, GAUGE, "kvroute_engine_waiting_requests", "server", \
      "Requests in the engine's own queue at its last scrape, whoever sent them.") \
    X(ENGINE_CACHE_USAGE, GAUGE, "kvroute_engine_cache_usage_ratio", "server", \
      "The share of its KV cache that running requests take, on its fullest rank.") \
    X(ENGINE_CACHE_TOKENS, GAUGE, "kvroute_engine_cache_tokens", "server", \
      "The size that the engine's KV cache is taken to have, in all its tiers.") \
    X(ENGINE_FOREIGN, GAUGE, "kvroute_engine_foreign_requests", "server", \
      "Requests in the engine's last scrape that came through neither this router nor its replicas.") \
    X(ENGINE_SAMPLE_AGE, GAUGE, "kvroute_engine_sample_age_seconds", "server", \
      "Time since the engine's load was last scraped or, if never, since it joined.") \
    X(ENGINE_RESTARTS, COUNTER, "kvroute_engine_restarts_total", "server", \
      "Times that the engine was seen to have lost its cache.") \
    X(PROMPT_TOKENS, COUNTER, "kvroute_prompt_tokens_total", "cause", \
      "Prompt tokens: cached, or prefilled because their holder was busy, they had been evicted " \
      "or lost with an engine, or they were unseen; unexplained if they were not looked up.") \
    X(PREDICTED_TOKENS, COUNTER, "kvroute_predicted_cached_tokens_total", "server,model", \
      "Cached tokens that the router expected, over the replies in kvroute_cached_tokens_total.") \
    X(TOKEN_SOURCES, COUNTER, "kvroute_token_sources_total", "source", \
      "Where token ids for feeds came from: request, memory, engine, earlier_turn or none.") \
    X(TOKENIZER_CALLS, COUNTER, "kvroute_tokenizer_calls_total", "outcome", \
      "Prompts that an engine was asked to tokenize.") \
    X(COORDINATOR_LOOKUPS, COUNTER, "kvroute_coordinator_lookups_total", "outcome", \
      "Lookups at LMCache's coordinator: success, failure or late.") \
    X(SPANS, COUNTER, "kvroute_spans_total", "outcome", \
      "Spans: exported, rejected by the collector, failed on every try, or overflowed.") \
    X(SPAN_EXPORTS, COUNTER, "kvroute_span_exports_total", "outcome", \
      "Tries at sending a batch of spans: success or failure.") \
    X(FEED_LOOKUPS, COUNTER, "kvroute_feed_lookups_total", "outcome", \
      "Prompts looked up in what feeds report: match or miss.") \
    X(FEED_BLOCKS, GAUGE, "kvroute_feed_blocks", "server", \
      "Blocks that feeds say the engine holds.") \
    X(FEED_AGE, GAUGE, "kvroute_feed_age_seconds", "server", \
      "Time since a feed last spoke of the engine.") \
    X(FEED_MESSAGES, COUNTER, "kvroute_feed_messages_total", "feed", \
      "Messages received, from kv_events, lmcache or registration.") \
    X(FEED_DROPPED, COUNTER, "kvroute_feed_dropped_total", "feed,cause", \
      "Messages or blocks that were not indexed, such as malformed ones.") \
    X(FEED_GAPS, COUNTER, "kvroute_feed_gaps_total", "feed,outcome", \
      "Gaps in a feed's sequence, by whether they were repaired or lost.") \
    X(FEED_RESETS, COUNTER, "kvroute_feed_resets_total", "feed,cause", \
      "Times that all of a cache's blocks were forgotten.") \
    X(FEED_BLOCK_SIZE_MISMATCHES, COUNTER, "kvroute_feed_block_size_mismatches_total", "server", \
      "Times that an engine's block size was found to differ from --kv-event-block-size.") \
    X(DISCOVERY_AGE, GAUGE, "kvroute_discovery_sync_age_seconds", "source", \
      "Time since pods, services, endpoints or dns were last known to be current.") \
    X(DISCOVERY_ERRORS, COUNTER, "kvroute_discovery_errors_total", "source,cause", \
      "Lists, watches, lookups and label changes that failed, and engines that did not fit.") \
    X(LMCACHE_WORKERS, GAUGE, "kvroute_lmcache_workers", "state", \
      "LMCache workers known, mapped to an engine or unmapped.") \
    X(TENANT_REQUESTS, COUNTER, "kvroute_tenant_requests_total", "tenant,model", \
      "A tenant's requests that were within its quotas, and have ended.") \
    X(TENANT_PROMPT_TOKENS, COUNTER, "kvroute_tenant_prompt_tokens_total", "tenant,model", \
      "The tokens in their prompts.") \
    X(TENANT_CACHED_TOKENS, COUNTER, "kvroute_tenant_cached_tokens_total", "tenant,model", \
      "The prompt tokens that engines reported as cached.") \
    X(TENANT_OUTPUT_TOKENS, COUNTER, "kvroute_tenant_output_tokens_total", "tenant,model", \
      "The tokens in their replies.") \
    X(TENANT_ESTIMATED_TOKENS, COUNTER, "kvroute_tenant_estimated_tokens_total", "tenant,model", \
      "The prompt and output tokens that are estimates, because no engine counted them.") \
    X(TENANT_REFUSALS, COUNTER, "kvroute_tenant_refusals_total", "tenant,limit", \
      "Requests that were refused with 429 at one of the tenant's limits.") \
    X(TENANT_IN_FLIGHT, GAUGE, "kvroute_tenant_requests_in_flight", "tenant", \
      "A tenant's open requests, including those that wait in the router.") \
    X(SHARED_CONNECTED, GAUGE, "kvroute_shared_state_connected", "", \
      "With --shared-state: 1 while the store answers, and 0 while this replica is on its own.") \
    X(SHARED_PEERS, GAUGE, "kvroute_shared_state_peers", "", \
      "Other replicas that have been heard from within --shared-state-timeout.") \
    X(SHARED_PEER_REQUESTS, GAUGE, "kvroute_shared_state_peer_requests", "", \
      "Their requests in flight on this replica's engines.") \
    X(SHARED_FAILURES, COUNTER, "kvroute_shared_state_failures_total", "cause", \
      "Connections to the store that failed: unreachable, closed, timeout, refused or malformed.") \
    X(SHARED_RECORDS, COUNTER, "kvroute_shared_state_records_total", "direction,kind", \
      "Records sent to the store, and other replicas' records received and applied.") \
    X(SHARED_BYTES, COUNTER, "kvroute_shared_state_bytes_total", "direction", \
      "Traffic with the store, not counting TLS.") \
    X(SHARED_DROPPED, COUNTER, "kvroute_shared_state_dropped_total", "cause", \
      "Records or batches that were not sent or not applied, such as unreadable ones.") \
    X(SHARED_DELAY_SECONDS, HISTOGRAM, "kvroute_shared_state_delay_seconds", "", \
      "Time from another replica's placement until this one knew of it.") \
    X(FEED_BYTES, GAUGE, "kvroute_feed_bytes", "", \
      "Memory in use for the blocks that feeds report.") \
    X(BUFFERED_BYTES, GAUGE, "kvroute_buffered_bytes", "", \
      "Memory charged to request bodies.") \
    X(CONTINUATION_BYTES, GAUGE, "kvroute_continuation_bytes", "", \
      "Memory for what is kept of open streams so that they can move.") \
    X(INDEX_BYTES, GAUGE, "kvroute_index_bytes", "", \
      "Memory set aside for the history of prefixes.")
/* clang-format on */
