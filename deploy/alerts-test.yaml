# In each test, only the job `bad` must raise the alert.
rule_files: [alerts.yaml]
tests:
  - name: a tenth fails, but not a hundredth, nor one request of a few
    interval: 1m
    input_series:
      - { series: 'restraint_requests_total{job="bad", dependency="stock", route="/a"}', values: 0+100x20 }
      - { series: 'restraint_failed_requests_total{job="bad", dependency="stock", route="/a"}', values: 0+10x20 }
      - { series: 'restraint_requests_total{job="good", dependency="stock", route="/a"}', values: 0+1000x20 }
      - { series: 'restraint_failed_requests_total{job="good", dependency="stock", route="/a"}', values: 0+10x20 }
      - { series: 'restraint_requests_total{job="quiet", dependency="stock", route="/a"}', values: 0+1x20 }
      - { series: 'restraint_failed_requests_total{job="quiet", dependency="stock", route="/a"}', values: 0x16 1x3 }
    alert_rule_test:
      - eval_time: 20m
        alertname: RestraintRouteFailing
        exp_alerts:
          - exp_labels: { severity: page, job: bad, dependency: stock, route: /a }
            exp_annotations: { summary: "Over 5% of requests to stock fail on /a" }

  - name: every client leaves, but not one in eleven
    interval: 1m
    input_series:
      - { series: 'restraint_requests_total{job="bad", dependency="stock", status="none"}', values: 0+10x20 }
      - { series: 'restraint_requests_total{job="good", dependency="stock", status="none"}', values: 0+10x20 }
      - { series: 'restraint_requests_total{job="good", dependency="stock", status="2xx"}', values: 0+100x20 }
    alert_rule_test:
      - eval_time: 20m
        alertname: RestraintClientsGivingUp
        exp_alerts:
          - exp_labels: { severity: page, job: bad, dependency: stock }
            exp_annotations: { summary: "Over 20% of clients leave before stock answers" }

  - name: shedding that lasts, but not a burst
    interval: 1m
    input_series:
      - { series: 'restraint_calls_total{job="bad", dependency="stock", outcome="shed"}', values: 0+10x20 }
      - { series: 'restraint_calls_total{job="bad", dependency="stock", outcome="success"}', values: 0+100x20 }
      - { series: 'restraint_calls_total{job="good", dependency="stock", outcome="shed"}', values: 0x17 500x2 }
      - { series: 'restraint_calls_total{job="good", dependency="stock", outcome="success"}', values: 0+100x20 }
    alert_rule_test:
      - eval_time: 20m
        alertname: RestraintShedding
        exp_alerts:
          - exp_labels: { severity: ticket, job: bad, dependency: stock }
            exp_annotations: { summary: "Over 1% of calls to stock are shed" }

  - name: a circuit that probes in vain, but not an idle one
    interval: 1m
    input_series:
      - { series: 'restraint_breaker_state{job="bad", dependency="stock", upstream="http://a"}', values: 2x17 1 2 2 }
      - { series: 'restraint_calls_total{job="bad", dependency="stock"}', values: 0+10x20 }
      - { series: 'restraint_breaker_state{job="good", dependency="stock", upstream="http://a"}', values: 1x20 }
      - { series: 'restraint_calls_total{job="good", dependency="stock"}', values: 7x20 }
    alert_rule_test:
      - eval_time: 20m
        alertname: RestraintCircuitOpen
        exp_alerts:
          - exp_labels: { severity: ticket, job: bad, dependency: stock, upstream: "http://a" }
            exp_annotations: { summary: "The circuit of http://a stays open" }

  - name: an address that stays down, but not a restart, an idle proxy or a circuit that has its own alert
    interval: 1m
    input_series:
      - { series: 'restraint_address_up{job="bad", instance="p", dependency="stock", upstream="http://a", address="a:80"}', values: 1x9 0x10 }
      - { series: 'restraint_calls_total{job="bad", instance="p", dependency="stock"}', values: 0+10x20 }
      - { series: 'restraint_breaker_state{job="bad", instance="p", dependency="stock", upstream="http://a"}', values: 0x20 }
      - { series: 'restraint_address_up{job="bad", instance="q", dependency="stock", upstream="http://a", address="a:80"}', values: 1x20 }
      - { series: 'restraint_calls_total{job="bad", instance="q", dependency="stock"}', values: 0+10x20 }
      - { series: 'restraint_address_up{job="restart", instance="p", dependency="stock", upstream="http://a", address="a:80"}', values: 1x17 0x2 }
      - { series: 'restraint_calls_total{job="restart", instance="p", dependency="stock"}', values: 0+10x20 }
      - { series: 'restraint_address_up{job="idle", instance="p", dependency="stock", upstream="http://a", address="a:80"}', values: 0x20 }
      - { series: 'restraint_calls_total{job="idle", instance="p", dependency="stock"}', values: 7x20 }
      - { series: 'restraint_address_up{job="open", instance="p", dependency="stock", upstream="http://a", address="a:80"}', values: 0x20 }
      - { series: 'restraint_calls_total{job="open", instance="p", dependency="stock"}', values: 0+10x20 }
      - { series: 'restraint_breaker_state{job="open", instance="p", dependency="stock", upstream="http://a"}', values: 2x20 }
    alert_rule_test:
      - eval_time: 20m
        alertname: RestraintAddressDown
        exp_alerts:
          - exp_labels: { severity: ticket, job: bad, dependency: stock, upstream: "http://a", address: "a:80" }
            exp_annotations: { summary: "a:80, an address of stock, stays down" }

  - name: a circuit that closes each minute, but not one that recovered once
    interval: 1m
    input_series:
      - { series: 'restraint_breaker_transitions_total{job="bad", dependency="stock", upstream="http://a", state="closed"}', values: 0+1x20 }
      - { series: 'restraint_breaker_transitions_total{job="good", dependency="stock", upstream="http://a", state="open"}', values: 0+1x20 }
      - { series: 'restraint_breaker_transitions_total{job="good", dependency="stock", upstream="http://a", state="closed"}', values: 0x17 1x2 }
    alert_rule_test:
      - eval_time: 20m
        alertname: RestraintCircuitFlapping
        exp_alerts:
          - exp_labels: { severity: ticket, job: bad, dependency: stock, upstream: "http://a" }
            exp_annotations: { summary: "The circuit of http://a keeps opening and closing" }

  - name: a budget that stays empty, but not one that was empty once
    interval: 1m
    input_series:
      - { series: 'restraint_calls_total{job="bad", dependency="stock", outcome="budget"}', values: 0+3x20 }
      - { series: 'restraint_calls_total{job="good", dependency="stock", outcome="budget"}', values: 0x17 9x2 }
    alert_rule_test:
      - eval_time: 20m
        alertname: RestraintRetryBudgetSpent
        exp_alerts:
          - exp_labels: { severity: ticket, job: bad, dependency: stock }
            exp_annotations: { summary: "Calls to stock fail with no budget left to retry" }

  - name: one new doubt, but not an old one
    interval: 1m
    input_series:
      - { series: 'restraint_calls_total{job="bad", dependency="stock", outcome="ambiguous"}', values: 0x17 1x2 }
      - { series: 'restraint_calls_total{job="good", dependency="stock", outcome="ambiguous"}', values: 0 1x19 }
    alert_rule_test:
      - eval_time: 20m
        alertname: RestraintWritesInDoubt
        exp_alerts:
          - exp_labels: { severity: ticket, job: bad, dependency: stock }
            exp_annotations: { summary: "Writes to stock may or may not have happened" }

  - name: many cuts, but not a few
    interval: 1m
    input_series:
      - { series: 'restraint_cut_streams_total{job="bad", dependency="stock", route="/a"}', values: 0+2x20 }
      - { series: 'restraint_cut_streams_total{job="good", dependency="stock", route="/a"}', values: 0x17 3x2 }
    alert_rule_test:
      - eval_time: 20m
        alertname: RestraintStreamsCut
        exp_alerts:
          - exp_labels: { severity: ticket, job: bad, dependency: stock, route: /a }
            exp_annotations: { summary: "Responses from stock break off on /a" }

  - name: a store that stays away, but not a blip
    interval: 1m
    input_series:
      - { series: 'restraint_fleet_store_up{job="bad", dependency="stock"}', values: 1x9 0x10 }
      - { series: 'restraint_fleet_store_up{job="good", dependency="stock"}', values: 1x18 0 0 }
    alert_rule_test:
      - eval_time: 20m
        alertname: RestraintFleetStoreUnreachable
        exp_alerts:
          - exp_labels: { severity: ticket, job: bad, dependency: stock }
            exp_annotations: { summary: "The store of the retry budget for stock is unreachable" }

  - name: one alert, however many proxies see the runs
    interval: 1m
    input_series:
      - { series: 'restraint_runs_needing_person{job="bad", instance="a"}', values: 2x20 }
      - { series: 'restraint_runs_needing_person{job="bad", instance="b"}', values: 2x20 }
      - { series: 'restraint_runs_needing_person{job="good"}', values: 2x9 0x10 }
    alert_rule_test:
      - eval_time: 20m
        alertname: RestraintRunsNeedAPerson
        exp_alerts:
          - exp_labels: { severity: ticket, job: bad }
            exp_annotations: { summary: "Durable runs need a person; see `restraint runs list --needs-person`" }

  - name: no proxy reads the store, but not just one
    interval: 1m
    input_series:
      - { series: 'restraint_runs_store_up{job="bad"}', values: 0x20 }
      - { series: 'restraint_runs_store_up{job="good", instance="a"}', values: 0x20 }
      - { series: 'restraint_runs_store_up{job="good", instance="b"}', values: 1x20 }
    alert_rule_test:
      - eval_time: 20m
        alertname: RestraintRunsStoreUnreadable
        exp_alerts:
          - exp_labels: { severity: ticket, job: bad }
            exp_annotations: { summary: "The store of durable runs can't be read" }

  - name: a bad file, but not one that was mended
    interval: 1m
    input_series:
      - { series: 'restraint_last_reload_failed{job="bad"}', values: 0x9 1x10 }
      - { series: 'restraint_last_reload_failed{job="good"}', values: 1x17 0x2 }
    alert_rule_test:
      - eval_time: 20m
        alertname: RestraintReloadFailed
        exp_alerts:
          - exp_labels: { severity: ticket, job: bad }
            exp_annotations: { summary: "The settings can't be loaded, and a proxy that restarts will not come up" }

  - name: a rehearsal that was forgotten, but not a fresh one
    interval: 1m
    input_series:
      - { series: 'restraint_injecting_faults{job="bad", dependency="stock", route="/a"}', values: 1x70 }
      - { series: 'restraint_injecting_faults{job="good", dependency="stock", route="/a"}', values: _x50 1x20 }
    alert_rule_test:
      - eval_time: 70m
        alertname: RestraintFaultsLeftOn
        exp_alerts:
          - exp_labels: { severity: ticket, job: bad, dependency: stock, route: /a }
            exp_annotations: { summary: "Faults have been injected on /a for an hour" }

  - name: dropped spans, but not exported ones
    interval: 1m
    input_series:
      - { series: 'restraint_spans_total{job="bad", result="dropped"}', values: 0+5x20 }
      - { series: 'restraint_spans_total{job="good", result="exported"}', values: 0+5x20 }
      - { series: 'restraint_dropped_log_lines_total{job="good"}', values: 3x20 }
    alert_rule_test:
      - eval_time: 20m
        alertname: RestraintTelemetryDropped
        exp_alerts:
          - exp_labels: { severity: ticket, job: bad }
            exp_annotations: { summary: "Spans or log lines are being dropped" }

  - name: a proxy that is gone, but not another target
    interval: 1m
    input_series:
      - { series: 'up{job="bad", instance="a"}', values: 1x4 0x15 }
      - { series: 'restraint_replay_bytes{job="bad", instance="a"}', values: 0x4 stale }
      - { series: 'up{job="good", instance="b"}', values: 0x20 }
    alert_rule_test:
      - eval_time: 20m
        alertname: RestraintDown
        exp_alerts:
          - exp_labels: { severity: page, job: bad, instance: a }
            exp_annotations: { summary: "The proxy at a can't be scraped" }
