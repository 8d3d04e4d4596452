# For `promtool test rules`. Each rule has a case that fires, beside one that must not.
rule_files: [../../deploy/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a router that stops answering, and another program that does
    interval: 1m
    input_series:
      - {series: 'up{job="r",instance="a"}', values: 1 1 0x10}
      - {series: 'kvroute_requests_in_flight{job="r",instance="a"}', values: 0 0 stale}
      - {series: 'up{job="other",instance="b"}', values: 1 1 0x10}
    alert_rule_test:
      - {alertname: KvrouteDown, eval_time: 3m}
      - alertname: KvrouteDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: r, instance: a, severity: critical}
            exp_annotations: {summary: a cannot be scraped.}

  - name: a model that stays without an engine, and one that gets one after five minutes
    interval: 1m
    input_series:
      - {series: 'vllm_router_request_errors_total{job="r",error_type="no_available_workers"}', values: 0+1x12}
      - {series: 'vllm_router_request_errors_total{job="woken",error_type="no_available_workers"}', values: 0+1x5 5x7}
    alert_rule_test:
      - alertname: KvrouteNoEngine
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: r, severity: critical}
            exp_annotations: {summary: Requests find no engine for their model.}

  - name: errors of the engines, and errors of the clients
    interval: 1m
    input_series:
      - {series: 'vllm:num_incoming_requests_total{job="r",model="m"}', values: 0+100x10}
      - {series: 'vllm_router_request_errors_total{job="r",error_type="timeout"}', values: 0+10x10}
      - {series: 'vllm:num_incoming_requests_total{job="fine",model="m"}', values: 0+100x10}
      - {series: 'vllm_router_request_errors_total{job="fine",error_type="timeout"}', values: 0+4x10}
      - {series: 'vllm_router_request_errors_total{job="fine",error_type="invalid_request"}', values: 0+50x10}
    alert_rule_test:
      - alertname: KvrouteErrors
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: r, severity: critical}
            exp_annotations: {summary: 10% of requests end in a server error.}

  - name: troubles that last, and ones that pass
    interval: 1m
    input_series:
      - {series: 'vllm:healthy_pods_total{job="r",server="ill"}', values: 0x12}
      - {series: 'vllm:healthy_pods_total{job="r",server="loading"}', values: 0x5 1x7}
      - {series: 'vllm_router_cb_state{job="r",worker="ill"}', values: 1 1 2 1 1 2 1 1 2 1 1 2 1}
      - {series: 'vllm_router_cb_state{job="r",worker="well"}', values: 1 2 0x10}
      - {series: 'vllm_router_cb_state{job="r",worker="untried"}', values: 1x12}
      - {series: 'vllm_router_cb_state_transitions_total{job="r",worker="ill",from="half_open",to="open"}', values: 0+9x12}
      - {series: 'vllm_router_cb_state_transitions_total{job="r",worker="untried",from="closed",to="open"}', values: 1x12}
      - {series: 'kvroute_requests_queued{job="r"}', values: 3x12}
      - {series: 'kvroute_requests_queued{job="bursty"}', values: 9x5 0 9x6}
      - {series: 'kvroute_requests_queued{job="planning"}', values: 2x12}
      - {series: 'kvroute_requests_held{job="r"}', values: 1x12}
      - {series: 'kvroute_requests_held{job="bursty"}', values: 0x12}
      - {series: 'kvroute_requests_held{job="planning"}', values: 2x12}
    alert_rule_test:
      - alertname: KvrouteEngineUnhealthy
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: r, server: ill, severity: warning}
            exp_annotations: {summary: ill fails its probes.}
      - alertname: KvrouteBreakerOpen
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: r, worker: ill, severity: warning}
            exp_annotations: {summary: ill keeps failing requests.}
      - alertname: KvrouteQueueing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: r, severity: warning}
            exp_annotations: {summary: "Requests keep waiting in the router. Add engines, or raise the limits."}

  - name: an engine that keeps being at fault, and one that was so once
    interval: 1m
    input_series:
      - {series: 'kvroute_engine_faults_total{job="r",server="ill",kind="refused"}', values: 0+2x20}
      - {series: 'kvroute_engine_faults_total{job="r",server="well",kind="lost"}', values: 0 1x19}
    alert_rule_test:
      - alertname: KvrouteEngineAtFault
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: r, server: ill, kind: refused, severity: warning}
            exp_annotations: {summary: ill keeps failing requests that its peers serve (refused).}

  - name: the first quarantined request fires at once, and not for ever
    interval: 1m
    input_series:
      - {series: 'vllm_router_request_errors_total{job="r",error_type="quarantined"}', values: _x3 1x20}
    alert_rule_test:
      - alertname: KvrouteRequestQuarantined
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: r, severity: warning}
            exp_annotations: {summary: "A request has brought down two engines. The router's log has its id."}
      - {alertname: KvrouteRequestQuarantined, eval_time: 20m}

  - name: each cause of misses has its own advice
    interval: 1m
    input_series:
      - {series: 'kvroute_prompt_tokens_total{job="a",cause="cached"}', values: 0+60x40}
      - {series: 'kvroute_prompt_tokens_total{job="a",cause="evicted"}', values: 0+30x40}
      - {series: 'kvroute_prompt_tokens_total{job="a",cause="busy"}', values: 0+10x40}
      - {series: 'kvroute_prompt_tokens_total{job="b",cause="unseen"}', values: 0+50x40}
      - {series: 'kvroute_prompt_tokens_total{job="b",cause="evicted"}', values: 0+10x40}
      - {series: 'kvroute_prompt_tokens_total{job="b",cause="busy"}', values: 0+40x40}
    alert_rule_test:
      - alertname: KvrouteCacheTooSmall
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: a, severity: info}
            exp_annotations: {summary: 30% of prompt tokens had been evicted. Add cache.}
      - alertname: KvrouteHoldersBusy
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: b, severity: info}
            exp_annotations: {summary: "40% of prompt tokens were cached on an engine that was passed over. Add engines, if the policy follows the cache."}

  - name: side channels that keep failing, and ones that are repaired, failed once or are not in use
    interval: 1m
    input_series:
      - {series: 'kvroute_feed_gaps_total{job="r",feed="kv_events",outcome="lost"}', values: 0+1x20}
      - {series: 'kvroute_feed_gaps_total{job="r",feed="lmcache",outcome="repaired"}', values: 0+1x20}
      - {series: 'kvroute_discovery_errors_total{job="r",source="pods"}', values: 0+1x20}
      - {series: 'kvroute_discovery_errors_total{job="r",source="dns"}', values: 0 1x19}
      - {series: 'kvroute_config_last_reload_successful{job="r",instance="a"}', values: 1 0x19}
      - {series: 'kvroute_config_last_reload_successful{job="r",instance="b"}', values: 0 1x19}
      - {series: 'kvroute_config_reloads_total{job="r",instance="a",result="failure"}', values: 0 1x19}
      - {series: 'kvroute_config_reloads_total{job="r",instance="b",result="failure"}', values: 1x20}
      - {series: 'kvroute_shared_state_connected{job="r",instance="a"}', values: 1 0x19}
      - {series: 'kvroute_shared_state_failures_total{job="r",instance="a",cause="timeout"}', values: 0+1x20}
      - {series: 'kvroute_shared_state_connected{job="r",instance="alone"}', values: 0x20}
    alert_rule_test:
      - alertname: KvrouteFeedLosingEvents
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: r, feed: kv_events, severity: warning}
            exp_annotations: {summary: "The kv_events feed keeps losing messages, and caches are forgotten each time."}
      - alertname: KvrouteDiscoveryFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: r, source: pods, severity: warning}
            exp_annotations: {summary: "Discovery of pods keeps failing, so the fleet may be out of date."}
      - alertname: KvrouteReloadRefused
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: r, instance: a, severity: warning}
            exp_annotations: {summary: a refused its config file and runs on older settings. Its log says why.}
      - alertname: KvrouteSharedStateDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: r, instance: a, severity: warning}
            exp_annotations: {summary: "a has lost the shared store, and routes on its own knowledge."}
