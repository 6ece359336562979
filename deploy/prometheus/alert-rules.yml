# These need recording-rules.yml. docs/alerts.md says when each fires.
groups:
  - name: telemetry-alerts
    rules:
      # PyTorch aborts a hung job after ten minutes. A run with long steps gets three of them.
      - alert: TelemetryRunStalled
        expr: |
          run:telemetry_since_last_step_seconds:min > 420
          unless run:telemetry_since_last_step_seconds:min < 3 * max by (owner, run_id) (
            telemetry_step_percentile_seconds{percentile="95"}
            or telemetry_step_duration_seconds_sum / telemetry_step_duration_seconds_count
          )
          unless run:telemetry_pause_seconds:min < 420
          unless max_over_time(run:telemetry_at_work:bool[4m])
        for: 30s
        labels:
          severity: warning
        annotations:
          summary: >-
            Run {{ $labels.run_id }} of {{ $labels.owner }} has taken no step for
            {{ $value | humanizeDuration }}.
          description: >-
            Its processes are alive, and PyTorch may abort it at ten minutes. For the rank that the
            others wait for, run `telemetry diagnose` on it with --prometheus.

      # A run counts once it has taken a step, and a bare Slurm job once it has held GPUs for ten
      # minutes. Slurm tells a cancelled job from a failed one, which a run inside it cannot.
      - alert: TelemetryRunFailed
        expr: |
          count by (owner, run_id) (
            (
              node_run:telemetry_run_state:failed
              and on (owner, run_id, node, started) telemetry_steps_total
              unless on (owner, run_id, node, started) (
                telemetry_run_allocation_info
                and on (node, job_id) (
                  telemetry_allocation_info
                  and on (owner, run_id, node, started) telemetry_run_state{state="killed"} == 1
                )
              )
            )
            or (
              node_run:telemetry_run_state:failed
              and on (owner, run_id, node, started) telemetry_allocation_gpus > 0
              and on (owner, run_id, node, started) telemetry_run_sample_timestamp_seconds
                - min_over_time(telemetry_run_sample_timestamp_seconds[30m]) >= 600
              unless on (owner, run_id, node, started) (
                telemetry_allocation_info
                and on (job_id) (
                  telemetry_run_allocation_info
                  and on (owner, run_id, node, started) node_run:telemetry_run_state:failed
                  and on (owner, run_id, node, started) telemetry_steps_total
                )
              )
            )
          )
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: Run {{ $labels.run_id }} of {{ $labels.owner }} has failed.
          description: To see whether a GPU or a port failed first, run `telemetry diagnose` on it.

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

  - name: telemetry-hardware
    rules:
      # After a reboot, the driver may not list a lost GPU at all.
      - alert: TelemetryGpuLost
        expr: |
          max by (node, index) (max_over_time(telemetry_gpu_up[6h]))
          unless max by (node, index) (telemetry_gpu_up) == 1
          and on (node) telemetry_sample_timestamp_seconds
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: GPU {{ $labels.index }} on {{ $labels.node }} does not answer.
          description: Drain the node, and look for Xid errors in `dmesg` there.

      # The codes of faults in the card. Others, such as 13, 31 and 43, are mostly a program's.
      - alert: TelemetryGpuXid
        expr: |
          max by (node) (telemetry_sample_timestamp_seconds)
          - on (node) group_right () max by (node, gpu, xid) (
            telemetry_gpu_xid_timestamp_seconds{xid=~"48|62|64|74|79|92|94|95|119|120|140|143"}
          ) < 900
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.gpu }} on {{ $labels.node }} has reported Xid {{ $labels.xid }}."
          description: Drain the node and reset the GPU. Replace it if that recurs.

      # The limits of errors that are corrected are those of DCGM's health check.
      - alert: TelemetryGpuErrors
        expr: |
          max by (node, gpu, kind) (
            increase(telemetry_gpu_errors_total{kind=~"ecc_uncorrected|nvlink_recovery"}[15m]) > 0
            or rate(telemetry_gpu_errors_total{kind="pcie_replay"}[3m]) * 60 > 8
            or rate(telemetry_gpu_errors_total{kind="nvlink_crc"}[3m]) * 60 > 6000
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.gpu }} on {{ $labels.node }} has {{ $labels.kind }} errors."
          description: Reset the GPU, or reseat it for PCIe replays. Replace it if they recur.

      - alert: TelemetryGpuRowRemapping
        expr: max by (node, gpu, state) (max_over_time(telemetry_gpu_row_remapping[2m])) == 1
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.gpu }} on {{ $labels.node }} has a bad memory row, whose remapping is in the
            state {{ $labels.state }}.
          description: If it is pending, reset the GPU. If it has failed, replace the GPU.

      # Under load only, and against its peers and its own past: many slots are narrow by design.
      - alert: TelemetryGpuLinkNarrow
        expr: |
          (
            max by (node, gpu) (telemetry_gpu_pcie_lanes)
              < on (node) group_left () quantile by (node) (0.5, telemetry_gpu_pcie_lanes)
            or max by (node, gpu) (telemetry_gpu_pcie_lanes)
              < max by (node, gpu) (max_over_time(telemetry_gpu_pcie_lanes[6h]))
          )
          < max by (node, gpu) (telemetry_gpu_pcie_lanes_limit)
          and on (node, gpu) avg_over_time(telemetry_gpu_utilization_ratio[5m]) >= 0.8
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.gpu }} on {{ $labels.node }} has only {{ $value }} PCIe lanes."
          description: Reseat the card and its riser.

      # A port that has not been up may simply have no cable.
      - alert: TelemetryPortDown
        expr: |
          max by (node, port) (telemetry_rdma_port_up) == 0
          and max by (node, port) (max_over_time(telemetry_rdma_port_up[6h])) == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: RDMA port {{ $labels.port }} on {{ $labels.node }} is down.
          description: Check the cable, its transceivers, the switch's port and the subnet manager.

      - alert: TelemetryPortUnstable
        expr: |
          max by (node, port, kind) (
            increase(telemetry_rdma_port_errors_total{kind="downed"}[1h]) > 1.5
            or rate(telemetry_rdma_port_errors_total{kind!="downed"}[3m]) * 60 > 10
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            RDMA port {{ $labels.port }} on {{ $labels.node }}
            {{ if eq $labels.kind "downed" }}keeps going down{{ else }}has {{ $labels.kind }}
            errors{{ end }}.
          description: Check the cable, its transceivers and the switch's port.

      - alert: TelemetryPortSlow
        expr: |
          max by (node, port) (telemetry_rdma_port_speed_bytes_per_second)
          <= 0.75 * max by (node, port) (max_over_time(telemetry_rdma_port_speed_bytes_per_second[6h]))
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            RDMA port {{ $labels.port }} on {{ $labels.node }} has fallen to
            {{ $value | humanize }}B/s.
          description: Check the cable, its transceivers and the switch's port.
