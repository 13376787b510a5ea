groups:
  - name: allocbench
    rules:
      - alert: AllocbenchNoRecentSuccess
        # Two nights and some slack, so that one night with a busy GPU wakes nobody.
        expr: time() - allocbench_last_success_timestamp_seconds > 54 * 3600
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "allocbench has not passed on {{ $labels.host }} for two nights"
      - alert: AllocbenchFailed
        expr: allocbench_exit_code == 1
        labels:
          severity: critical
        annotations:
          summary: "allocbench found a regression or a fault on {{ $labels.host }}"
      - alert: AllocbenchNotReporting
        expr: absent(allocbench_last_success_timestamp_seconds)
        for: 1d
        labels:
          severity: warning
        annotations:
          summary: No host exports allocbench's textfile
