# Prometheus alert rules. They find routers by their series, so the job may have any name.
groups:
  - name: kvroute
    rules:
      - alert: KvrouteDown
        expr: up == 0 and on (job, instance) last_over_time(kvroute_requests_in_flight[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."

      # Ten minutes allow for a model that is being scaled up from zero.
      - alert: KvrouteNoEngine
        expr: |
          sum by (job) (rate(vllm_router_request_errors_total{error_type="no_available_workers"}[2m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Requests find no engine for their model.

      - alert: KvrouteErrors
        expr: |
          sum by (job) (rate(vllm_router_request_errors_total{error_type=~"backend_error|timeout|overloaded|router_exhausted"}[5m]))
            / sum by (job) (rate(vllm:num_incoming_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests end in a server error."

      - alert: KvrouteEngineUnhealthy
        expr: min by (job, server) (vllm:healthy_pods_total) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.server }} fails its probes."

      # The breaker of an engine that has recovered stays open until a request tries the engine.
      - alert: KvrouteBreakerOpen
        expr: |
          max by (job, worker) (vllm_router_cb_state) > 0
            and on (job, worker) rate(vllm_router_cb_state_transitions_total{to="open"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.worker }} keeps failing requests."

      # Retries hide these faults from clients, and an engine may have them for only some requests.
      - alert: KvrouteEngineAtFault
        expr: sum by (job, server, kind) (rate(kvroute_engine_faults_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.server }} keeps failing requests that its peers serve ({{ $labels.kind }})."

      - alert: KvrouteRequestQuarantined
        expr: |
          sum by (job) (vllm_router_request_errors_total{error_type="quarantined"}
            unless vllm_router_request_errors_total offset 10m == vllm_router_request_errors_total) > 0
        labels: {severity: warning}
        annotations:
          summary: A request has brought down two engines. The router's log has its id.

      # The second series counts the requests whose wait is no sign of overload.
      - alert: KvrouteQueueing
        expr: sum by (job) (kvroute_requests_queued - kvroute_requests_held) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Requests keep waiting in the router. Add engines, or raise the limits.

      - alert: KvrouteCacheTooSmall
        expr: |
          sum by (job) (rate(kvroute_prompt_tokens_total{cause="evicted"}[15m]))
            / sum by (job) (rate(kvroute_prompt_tokens_total[15m])) > 0.2
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $value | humanizePercentage }} of prompt tokens had been evicted. Add cache."

      - alert: KvrouteHoldersBusy
        expr: |
          sum by (job) (rate(kvroute_prompt_tokens_total{cause="busy"}[15m]))
            / sum by (job) (rate(kvroute_prompt_tokens_total[15m])) > 0.2
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $value | humanizePercentage }} of prompt tokens were cached on an engine that was passed over. Add engines, if the policy follows the cache."

      - alert: KvrouteFeedLosingEvents
        expr: sum by (job, feed) (rate(kvroute_feed_gaps_total{outcome="lost"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.feed }} feed keeps losing messages, and caches are forgotten each time."

      # The gauge is also 0 in the demo, which has no settings to reload.
      - alert: KvrouteReloadRefused
        expr: |
          kvroute_config_last_reload_successful == 0
            and on (job, instance) kvroute_config_reloads_total{result="failure"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused its config file and runs on older settings. Its log says why."

      - alert: KvrouteDiscoveryFailing
        expr: sum by (job, source) (rate(kvroute_discovery_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Discovery of {{ $labels.source }} keeps failing, so the fleet may be out of date."

      # The gauge is also 0 where no store is set, and then nothing fails.
      - alert: KvrouteSharedStateDown
        expr: |
          kvroute_shared_state_connected == 0
            and on (job, instance) rate(kvroute_shared_state_failures_total[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has lost the shared store, and routes on its own knowledge."
