# One group, as each rule builds on those above it. `max` merges duplicate scrapers. Only running
# runs are kept, so an earlier attempt under the same id counts for nothing.
groups:
  - name: telemetry-recording
    rules:
      - record: node_run:telemetry_run_state:running
        expr: max by (owner, run_id, node, started) (telemetry_run_state{state="running"}) == 1

      # A restarted rank leaves a series that stands still, hence `> 0`.
      - record: rank:telemetry_steps:rate5m
        expr: |
          max by (owner, run_id, node, started, rank, first_step) (rate(telemetry_steps_total[5m]))
            > 0
          and on (owner, run_id, node, started) node_run:telemetry_run_state:running

      - record: rank_phase:telemetry_step_phase_seconds:mean5m
        expr: |
          max by (owner, run_id, node, started, rank, first_step, phase) (
            rate(telemetry_step_phase_seconds_total[5m])
          )
          / ignoring (phase) group_left () rank:telemetry_steps:rate5m

      - record: run:telemetry_step_seconds:mean5m
        expr: |
          avg by (owner, run_id) (
            sum without (phase) (rank_phase:telemetry_step_phase_seconds:mean5m)
          )

      # What a rank's own work costs in every step. Floors count each step at the least of the last
      # eight, so ranks that take turns to be slow look alike, and they leave out checkpoints.
      - record: rank:telemetry_work_floor_seconds:mean5m
        expr: |
          sum without (phase) (
            max by (owner, run_id, node, started, rank, first_step, phase) (
              rate(telemetry_step_floor_seconds_total{phase=~"data|compute"}[5m])
            )
          )
          / rank:telemetry_steps:rate5m

      # The typical rank is the median one. Of two, it is the quicker.
      - record: run:telemetry_work_floor_seconds:typical5m
        expr: |
          quantile by (owner, run_id) (0.5, rank:telemetry_work_floor_seconds:mean5m)
            and count by (owner, run_id) (rank:telemetry_work_floor_seconds:mean5m) > 2
          or min by (owner, run_id) (rank:telemetry_work_floor_seconds:mean5m)

      # How far a rank is behind the typical one, as a share of the step.
      - record: rank:telemetry_lag:ratio5m
        expr: |
          max by (owner, run_id, node, rank) (
            (
              rank:telemetry_work_floor_seconds:mean5m
              - on (owner, run_id) group_left () run:telemetry_work_floor_seconds:typical5m
            )
            / on (owner, run_id) group_left () run:telemetry_step_seconds:mean5m
          )

      # Since any rank's last step. Both times are the node's, so a wrong clock does no harm.
      - record: run:telemetry_since_last_step_seconds:min
        expr: |
          min by (owner, run_id) (
            max by (node) (telemetry_sample_timestamp_seconds)
            - on (node) group_right ()
            max by (owner, run_id, node, started) (telemetry_last_step_timestamp_seconds)
            and on (owner, run_id, node, started) node_run:telemetry_run_state:running
          )

      # A rank reports a pause once it has fetched, computed and exchanged nothing for 2 s.
      - record: run:telemetry_pause_seconds:min
        expr: |
          min by (owner, run_id) (
            max by (node) (telemetry_sample_timestamp_seconds)
            - on (node) group_right ()
            max by (owner, run_id, node, started) (telemetry_job_pause_timestamp_seconds)
            and on (owner, run_id, node, started) node_run:telemetry_run_state:running
          )

      # Work other than steps: a rank runs and reports no pause, as in an evaluation, or the job
      # writes or sends 1 MB/s, as in a checkpoint. Slurm's jobs have no steps, and are left out.
      - record: run:telemetry_at_work:bool
        expr: |
          group by (owner, run_id) (
            (
              sum by (owner, run_id, node, started, rank, instance) (
                rate(telemetry_job_task_seconds_total{state="running", rank!=""}[3m])
              ) > 0.02
              unless on (owner, run_id, node, started, rank) telemetry_job_pause_timestamp_seconds
              or rate(telemetry_job_file_bytes_total{operation="write"}[3m]) > 1e6
              or rate(telemetry_job_tcp_bytes_total{path="remote", direction="transmit"}[3m]) > 1e6
            )
            and on (owner, run_id, node, started) node_run:telemetry_run_state:running
            and on (owner, run_id, node, started) telemetry_last_step_timestamp_seconds
          )

      # The scheduler's `killed` is a job that was cancelled, preempted or out of time. A run's is
      # one whose wrapper died without a word, as when memory runs out.
      - record: node_run:telemetry_run_state:failed
        expr: |
          max by (owner, run_id, node, started) (
            telemetry_run_state{state="failed"} == 1
            or telemetry_run_state{state="killed"} == 1
            unless on (owner, run_id, node, started) telemetry_allocation_info
          )
