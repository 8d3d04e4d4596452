/*
 * Every metric: identifier, type, name, label names, help. Names that start with `vllm:` or
 * `vllm_router_` are those of the routers that kvroute replaces, so that dashboards keep working.
 */
#pragma once

/* clang-format off */
#define METRICS(X) \
    X(ROUTING_DECISIONS, COUNTER, "vllm:routing_decisions_total", "algorithm,decision,reason", \
      "Dispatches, by the path that chose the engine.") \
    X(INCOMING_REQUESTS, COUNTER, "vllm:num_incoming_requests_total", "model", \
      "Requests for a model, whether or not it has an engine.") \
    X(REQUESTS, COUNTER, "vllm_router_requests_total", "route", \
      "Requests answered in full with a 2xx status.") \
    X(REQUEST_ERRORS, COUNTER, "vllm_router_request_errors_total", "route,error_type", \
      "Requests that ended in any other way.") \
    X(REQUESTS_IN_FLIGHT, GAUGE, "kvroute_requests_in_flight", "", \
      "Requests read and not yet finished.") \
    X(REQUESTS_QUEUED, GAUGE, "kvroute_requests_queued", "", \
      "Those of them that wait for a limit or for an engine.") \
    X(QUEUE_SECONDS, HISTOGRAM, "kvroute_queue_seconds", "", "Time spent in the queue.") \
    X(RETRIES, COUNTER, "vllm_router_retries_total", "route", "Attempts after the first.") \
    X(RETRIES_EXHAUSTED, COUNTER, "vllm_router_retries_exhausted_total", "route", \
      "Requests that failed because their attempts or the fleet's retry budget ran out.") \
    X(BREAKER_STATE, GAUGE, "vllm_router_cb_state", "worker", \
      "The circuit breaker: 0 closed, 1 open, 2 half open.") \
    X(BREAKER_TRANSITIONS, COUNTER, "vllm_router_cb_state_transitions_total", "worker,from,to", \
      "Changes of that state.") \
    X(ATTEMPT_ERRORS, COUNTER, "vllm:request_errors_total", "server,model,error_type", \
      "Attempts that got no whole reply from the engine.") \
    X(ATTEMPT_SECONDS, HISTOGRAM, "vllm:request_latency_seconds", "server,model,status", \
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
    X(HEALTHY_PODS, GAUGE, "vllm:healthy_pods_total", "server", \
      "1 if the engine is healthy, else 0.") \
    X(WORKER_RUNNING, GAUGE, "vllm_router_running_requests", "worker", \
      "This router's requests on the worker.") \
    X(WORKER_HEALTH, GAUGE, "vllm_router_worker_health", "worker", \
      "1 if the worker is healthy, else 0.") \
    X(ACTIVE_WORKERS, GAUGE, "vllm_router_active_workers", "", \
      "Workers in the fleet, healthy or not.") \
    X(ENGINE_CACHE_TOKENS, GAUGE, "kvroute_engine_cache_tokens", "server", \
      "The engine's KV cache size, from its metrics or else --engine-cache-tokens.") \
    X(ENGINE_FOREIGN, GAUGE, "kvroute_engine_foreign_requests", "server", \
      "Requests in the engine's last scrape that came through neither this router nor its replicas.") \
    X(ENGINE_SAMPLE_AGE, GAUGE, "kvroute_engine_sample_age_seconds", "server", \
      "Time since the engine's load was last scraped or, if never, since it joined.") \
    X(ENGINE_RESTARTS, COUNTER, "kvroute_engine_restarts_total", "server", \
      "Times that the engine was seen to have lost its cache.") \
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
    X(LMCACHE_WORKERS, GAUGE, "kvroute_lmcache_workers", "state", \
      "LMCache workers known, mapped to an engine or unmapped.") \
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
    X(INDEX_BYTES, GAUGE, "kvroute_index_bytes", "", \
      "Memory set aside for the history of prefixes.")
/* clang-format on */
