groups:
  - name: linguine
    rules:
      - alert: LinguineDown
        expr: up{job="linguine"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes"
          description: Check that the server runs, and that the metrics token has not been revoked.

      - alert: LinguineLedgerFull
        expr: linguine_ledger_full == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} refuses calls because it cannot write its ledger"
          description: Free some space on the data folder's disk.

      - alert: LinguineLedgerDamaged
        expr: linguine_ledger_damaged_bytes > 0
        labels: { severity: warning }
        annotations:
          summary: "Part of the ledger on {{ $labels.instance }} is unreadable"
          description: The server's log names the segment. Check the disk.

      - alert: LinguineRollupFailing
        expr: linguine_rollup_failing == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Usage on {{ $labels.instance }} is not reaching the store"
          description: Invoices lag until it does. Check the store, and the server's log.

      - alert: LinguineExportBehind
        expr: min_over_time(linguine_export_events_waiting[15m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Usage events are not being delivered"
          description: Check the webhook or the export file. The events are kept.

      - alert: LinguineOverloaded
        expr: rate(linguine_refusals_total{outcome="overloaded"}[5m]) > 0.1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is refusing calls as overloaded"
          description: Raise --memory-budget, or add a node.

      - alert: LinguineQueueSlow
        expr: histogram_quantile(0.99, sum by (instance, le) (rate(linguine_queue_wait_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Calls on {{ $labels.instance }} wait over 100 ms to start, at p99"
          description: See which tenant has the CPU, and lower its weight or add a node.

      - alert: LinguineEvicting
        expr: rate(linguine_evictions_total[5m]) > 10
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps evicting warm functions"
          description: Raise --memory-budget, or the memory quota of a tenant that has reached it.

      - alert: LinguineFunctionFailing
        expr: >-
          sum by (tenant, function) (rate(linguine_invocations_total{outcome!~"ok|paused|client-gone"}[5m]))
          / sum by (tenant, function) (rate(linguine_invocations_total[5m])) > 0.05
        for: 10m
        labels: { severity: info }
        annotations:
          summary: "Over 5% of calls to {{ $labels.tenant }}/{{ $labels.function }} fail"
          description: Its page on the dashboard has the failed calls, and can roll it back.

      - alert: LinguineQuarantine
        expr: increase(linguine_quarantines_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has quarantined a version"
          description: Its noodles keep dying. The server's log names it, and the reason.

      - alert: LinguineAuditFailure
        expr: increase(linguine_audit_failures_total[1h]) > 0
        labels: { severity: critical }
        annotations:
          summary: "A noodle on {{ $labels.instance }} reported less CPU time than the kernel counted"
          description: A function may have escaped WebAssembly. Find its tenant in the server's log, and suspend it.

      - alert: LinguineRollbackFailure
        expr: increase(linguine_rollback_audit_failures_total[1h]) > 0
        labels: { severity: critical }
        annotations:
          summary: "A noodle on {{ $labels.instance }} differed from its snapshot after a rollback"
          description: It was retired, but a call may have seen an earlier one's memory. Keep the server's log, and report it.
