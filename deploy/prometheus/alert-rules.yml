# These need recording-rules.yml.
groups:
  - name: telemetry-alerts
    rules:
      # Ten minutes outlasts most checkpoints. A run with longer steps gets three of them.
      - alert: TelemetryRunStalled
        expr: |
          run:telemetry_since_last_step_seconds:min > 600
          unless run:telemetry_since_last_step_seconds:min < 3 * max by (owner, run_id) (
            telemetry_step_percentile_seconds{percentile="95"}
            or telemetry_step_duration_seconds_sum / telemetry_step_duration_seconds_count
          )
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: >-
            Run {{ $labels.run_id }} of {{ $labels.owner }} has taken no step for
            {{ $value | humanizeDuration }}.
          description: >-
            Its processes are alive. GPUs that wait in a collective still read 100% busy, so look
            for the rank or the file server that the others wait for.

      # Equal ranks on equal hosts differ by less than 15% of the step.
      - alert: TelemetryPersistentStraggler
        expr: rank:telemetry_lag:ratio5m > 0.15
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            Rank {{ $labels.rank }} on {{ $labels.node }} holds up run {{ $labels.run_id }} of
            {{ $labels.owner }} by {{ $value | humanizePercentage }} of each step.
          description: For the cause, run `telemetry diagnose` on it with --prometheus.

      - alert: TelemetryCollectorDown
        expr: up{job="telemetry"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The collector at {{ $labels.instance }} cannot be scraped.
          description: >-
            Jobs are not affected. Steps are counted when it returns, but the node's counters have
            a gap until then.
