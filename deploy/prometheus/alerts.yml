# docs/reference/metrics.md explains these; alerts.test.yml tests them.
groups:
  - name: tracer
    rules:
      - alert: TracerJobStalled
        expr: |
          (tracer_rank_stalled_seconds > 300)
          * on (job, instance, target, rank) group_left (line) tracer_rank_stalled_line_info
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.target }}{{ with $labels.rank }} rank {{ . }}{{ end }} has made no progress
            for {{ $value | humanizeDuration }}{{ with $labels.line }}, at {{ . }}{{ end }}.
          description: Run `tracer stacks --pid P` on {{ $labels.instance }}.

      # Means, since a quantile moves only from bucket to bucket, and misses rare long steps.
      - alert: TracerStepsSlower
        expr: |
          (
            rate(tracer_step_duration_seconds_sum[15m])
            / (rate(tracer_step_duration_seconds_count[15m]) > 0)
          ) / (
            rate(tracer_step_duration_seconds_sum[2h] offset 30m)
            / (rate(tracer_step_duration_seconds_count[2h] offset 30m) > 0)
          ) - 1 > 0.5
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            Steps of {{ $labels.target }} take {{ $value | humanizePercentage }} longer than they did.
          description: Run `tracer diagnose` on its recording on {{ $labels.instance }}.

      # Both halves of the hour must have grown, so a warm-up or one jump does not count.
      - alert: TracerMemoryRunningOut
        expr: |
          tracer_memory_available_bytes
          / on (job, instance, target) (
            sum by (job, instance, target) (deriv(tracer_memory_bytes{device="cpu"}[30m])) > 0
          ) < 4 * 3600
          and on (job, instance, target) sum by (job, instance, target) (
            deriv(tracer_memory_bytes{device="cpu"}[30m] offset 30m)
          ) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.target }} keeps growing, and will run out of memory in
            {{ $value | humanizeDuration }}.
          description: Run `tracer diagnose` on its recording on {{ $labels.instance }}.

      # The second half is for a failure before the target's first scrape.
      - alert: TracerOutOfMemory
        expr: |
          increase(tracer_out_of_memory_total[10m]) > 0
          or (tracer_out_of_memory_total > 0 unless tracer_out_of_memory_total offset 10m)
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.target }} ran out of memory ({{ $labels.type }})."
          description: Run `tracer diagnose` on its snapshot on {{ $labels.instance }}.

      # The others wait for a straggler, so it is the rank that waits least. Jobs that share a name
      # each have a rank 0, and cannot be compared.
      - alert: TracerStraggler
        expr: |
          (
            max by (job, target) (rate(tracer_rank_peer_wait_seconds_total{rank=~"[0-9]+"}[5m]))
            - on (job, target) group_right ()
            rate(tracer_rank_peer_wait_seconds_total{rank=~"[0-9]+"}[5m])
          ) > 0.2
          and on (job, instance, target, rank) tracer_rank_jobs
          unless on (job, target) sum by (job, target) (tracer_rank_jobs{rank="0"}) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            Another rank of {{ $labels.target }} waits {{ $value | humanizePercentage }} of the time
            more than rank {{ $labels.rank }} does.
          description: Run `tracer diagnose` on the recordings of all ranks.

      # The second half is for losses before the target's first scrape, which increase() misses.
      - alert: TracerLosingEvents
        expr: |
          increase(tracer_target_lost_events_total[10m]) > 0
          or (tracer_target_lost_events_total > 0 unless tracer_target_lost_events_total offset 10m)
        labels:
          severity: warning
        annotations:
          summary: The tracer lost events of {{ $labels.target }}, so its counts are too low.
          description: Lower the target's budget, or give the tracer more CPU.

      - alert: TracerOverBudget
        expr: avg_over_time(tracer_target_overhead_ratio[5m]) > tracer_target_budget_ratio
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            Tracing slows {{ $labels.target }} by an estimated {{ $value | humanizePercentage }},
            which is over its budget.
          description: Samples are never paused, and each new process starts on credit. Detach, or raise the budget.

      - alert: TracerRecordingStopped
        expr: tracer_target_up == 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: The recording of {{ $labels.target }} is no longer written, and was not closed.
          description: Read the tracer's log on {{ $labels.instance }}.

      - alert: TracerDown
        expr: up{job="tracer"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The tracer on {{ $labels.instance }} does not answer.
          description: None of its other alerts can fire. Read its log.
