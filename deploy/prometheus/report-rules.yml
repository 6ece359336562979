# Examples, for a Prometheus that scrapes `telemetry dashboard` as the job `telemetry-report`.
groups:
  - name: telemetry-report
    rules:
      # Only what is measured, or judged at medium confidence or more, counts as lost.
      - alert: TelemetryJobLosesGpuTime
        expr: |
          telemetry_report_job_lost_ratio{resource="gpu"} > 0.5
          and telemetry_report_job_lost_seconds > 4 * 3600
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            Job {{ $labels.run_id }} of {{ $labels.owner }} lost
            {{ $value | humanizePercentage }} of its GPUs' last hour.
          description: For the cause and the fix, run `telemetry diagnose` on it with --prometheus.

      - alert: TelemetryNodeSlowAcrossJobs
        expr: telemetry_report_node_slow_jobs > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.node }} has held up {{ $value }} jobs in the last 7 days."
          description: "`telemetry report` lists them. Check the node's GPUs, and what else runs there."

      - alert: TelemetryReportStale
        expr: up{job="telemetry-report"} == 0 or time() - telemetry_report_timestamp_seconds > 1800
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The dashboard at {{ $labels.instance }} has no fresh verdicts.
          description: Until it has, the other alerts of this file cannot fire. Its Report page says why.
