# Prometheus's alerts for the proxy. `page` is for what users feel now, and `ticket` for the rest.
# After a change, run: promtool test rules deploy/alerts-test.yaml
groups:
  - name: restraint
    rules:
      - alert: RestraintRouteFailing
        expr: |
          sum by (job, dependency, route) (rate(restraint_failed_requests_total[5m]))
            / sum by (job, dependency, route) (rate(restraint_requests_total[5m])) > 0.05
          and sum by (job, dependency, route) (increase(restraint_failed_requests_total[5m])) > 5
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "Over 5% of requests to {{ $labels.dependency }} fail on {{ $labels.route }}"

      # A hang fails nothing if the clients' patience is shorter than the proxy's.
      - alert: RestraintClientsGivingUp
        expr: |
          sum by (job, dependency) (rate(restraint_requests_total{status="none"}[5m]))
            / sum by (job, dependency) (rate(restraint_requests_total[5m])) > 0.2
          and sum by (job, dependency) (increase(restraint_requests_total{status="none"}[5m])) > 5
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "Over 20% of clients leave before {{ $labels.dependency }} answers"

      - alert: RestraintShedding
        expr: |
          sum by (job, dependency) (rate(restraint_calls_total{outcome="shed"}[5m]))
            / sum by (job, dependency) (rate(restraint_calls_total[5m])) > 0.01
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: "Over 1% of calls to {{ $labels.dependency }} are shed"

      # A circuit closes only on a call that succeeds, so an idle one says nothing.
      - alert: RestraintCircuitOpen
        expr: |
          max by (job, dependency, upstream) (restraint_breaker_state) > 0
          and on (job, dependency) sum by (job, dependency) (rate(restraint_calls_total[5m])) > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "The circuit of {{ $labels.upstream }} stays open"

      # Other replicas hide the loss of one. As above, only a proxy that has calls can tell.
      - alert: RestraintAddressDown
        expr: |
          max by (job, dependency, upstream, address) (
            restraint_address_up == 0
            and on (job, instance, dependency) rate(restraint_calls_total[5m]) > 0
          )
          unless on (job, dependency, upstream) restraint_breaker_state > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.address }}, an address of {{ $labels.dependency }}, stays down"

      # One that opens and closes again and again is seldom open when it is scraped.
      - alert: RestraintCircuitFlapping
        expr: max by (job, dependency, upstream) (increase(restraint_breaker_transitions_total{state="closed"}[15m])) > 5
        labels: { severity: ticket }
        annotations:
          summary: "The circuit of {{ $labels.upstream }} keeps opening and closing"

      - alert: RestraintRetryBudgetSpent
        expr: sum by (job, dependency) (rate(restraint_calls_total{outcome="budget"}[5m])) > 0
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: "Calls to {{ $labels.dependency }} fail with no budget left to retry"

      - alert: RestraintWritesInDoubt
        expr: sum by (job, dependency) (increase(restraint_calls_total{outcome="ambiguous"}[15m])) > 0
        labels: { severity: ticket }
        annotations:
          summary: "Writes to {{ $labels.dependency }} may or may not have happened"

      - alert: RestraintStreamsCut
        expr: sum by (job, dependency, route) (increase(restraint_cut_streams_total[15m])) > 10
        labels: { severity: ticket }
        annotations:
          summary: "Responses from {{ $labels.dependency }} break off on {{ $labels.route }}"

      - alert: RestraintFleetStoreUnreachable
        expr: min by (job, dependency) (restraint_fleet_store_up) == 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "The store of the retry budget for {{ $labels.dependency }} is unreachable"

      # Each proxy that names a store reports the same runs.
      - alert: RestraintRunsNeedAPerson
        expr: max by (job) (restraint_runs_needing_person) > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "Durable runs need a person; see `restraint runs list --needs-person`"

      - alert: RestraintRunsStoreUnreadable
        expr: max by (job) (restraint_runs_store_up) == 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "The store of durable runs can't be read"

      - alert: RestraintReloadFailed
        expr: max by (job) (restraint_last_reload_failed) == 1
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "The settings can't be loaded, and a proxy that restarts will not come up"

      - alert: RestraintFaultsLeftOn
        expr: max by (job, dependency, route) (restraint_injecting_faults) == 1
        for: 1h
        labels: { severity: ticket }
        annotations:
          summary: "Faults have been injected on {{ $labels.route }} for an hour"

      - alert: RestraintTelemetryDropped
        expr: |
          sum by (job) (rate(restraint_spans_total{result="dropped"}[5m])) > 0
          or sum by (job) (rate(restraint_dropped_log_lines_total[5m])) > 0
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: "Spans or log lines are being dropped"

      # Only targets that have been a proxy in the last day.
      - alert: RestraintDown
        expr: up == 0 and on (job, instance) last_over_time(restraint_replay_bytes[1d])
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "The proxy at {{ $labels.instance }} can't be scraped"
