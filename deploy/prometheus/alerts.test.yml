# promtool test rules deploy/prometheus/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a stall fires after five minutes, names its line, and ends with progress
    interval: 1m
    input_series:
      - series: tracer_rank_stalled_seconds{instance="a", target="gpt", rank="1"}
        values: 0+60x10 0 0
      - series: tracer_rank_stalled_line_info{instance="a", target="gpt", rank="1", line="train.py:9"}
        values: _ 1x9 stale
      - series: tracer_rank_stalled_seconds{instance="a", target="gpt", rank="0"}
        values: 0x12
      - series: tracer_rank_stalled_seconds{instance="b", target="solo"}
        values: 0+60x7 stale
      - series: tracer_rank_stalled_line_info{instance="b", target="solo"}
        values: _ 1x6 stale
    alert_rule_test:
      - { alertname: TracerJobStalled, eval_time: 5m }
      - alertname: TracerJobStalled
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, target: gpt, rank: "1", line: "train.py:9" }
            exp_annotations:
              summary: gpt rank 1 has made no progress for 6m 0s, at train.py:9.
              description: Run `tracer stacks --pid P` on a.
          - exp_labels: { severity: critical, instance: b, target: solo }
            exp_annotations:
              summary: solo has made no progress for 6m 0s.
              description: Run `tracer stacks --pid P` on b.
      - { alertname: TracerJobStalled, eval_time: 11m }

  - name: steps that stay slower fire, and a steady job, a short pause or a stopped job do not
    interval: 1m
    input_series:
      - series: tracer_step_duration_seconds_sum{instance="a", target="gpt"}
        values: 0+60x200
      - series: tracer_step_duration_seconds_count{instance="a", target="gpt"}
        values: 0+600x150 90300+300x49
      - series: tracer_step_duration_seconds_sum{instance="a", target="steady"}
        values: 0+60x200
      - series: tracer_step_duration_seconds_count{instance="a", target="steady"}
        values: 0+600x200
      - series: tracer_step_duration_seconds_sum{instance="a", target="evaluates"}
        values: 0+60x200
      - series: tracer_step_duration_seconds_count{instance="a", target="evaluates"}
        values: 0+600x160 96000x3 96600+600x35
      - series: tracer_step_duration_seconds_sum{instance="a", target="stopped"}
        values: 0+60x150 9000x49
      - series: tracer_step_duration_seconds_count{instance="a", target="stopped"}
        values: 0+600x150 90000x49
    alert_rule_test:
      - { alertname: TracerStepsSlower, eval_time: 170m }
      - alertname: TracerStepsSlower
        eval_time: 180m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, target: gpt }
            exp_annotations:
              summary: Steps of gpt take 100% longer than they did.
              description: Run `tracer diagnose` on its recording on a.

  - name: the straggler is the running rank that waits least, on any host
    interval: 1m
    input_series:
      - series: tracer_rank_peer_wait_seconds_total{instance="a", target="gpt", rank="0"}
        values: 0+33x20
      - series: tracer_rank_peer_wait_seconds_total{instance="b", target="gpt", rank="1"}
        values: 0+3x20
      # The launcher, a rank that has exited, and a job whose ranks wait alike.
      - series: tracer_rank_peer_wait_seconds_total{instance="a", target="gpt"}
        values: 0x20
      - series: tracer_rank_peer_wait_seconds_total{instance="b", target="gpt", rank="2"}
        values: 7x20
      - series: tracer_rank_peer_wait_seconds_total{instance="a", target="even", rank="0"}
        values: 0+50x20
      - series: tracer_rank_peer_wait_seconds_total{instance="a", target="even", rank="1"}
        values: 0+45x20
      - { series: 'tracer_rank_jobs{instance="a", target="gpt", rank="0"}', values: 1x20 }
      - { series: 'tracer_rank_jobs{instance="b", target="gpt", rank="1"}', values: 1x20 }
      - { series: 'tracer_rank_jobs{instance="a", target="even", rank="0"}', values: 1x20 }
      - { series: 'tracer_rank_jobs{instance="a", target="even", rank="1"}', values: 1x20 }
      # Two jobs under one name.
      - series: tracer_rank_peer_wait_seconds_total{instance="a", target="mixed", rank="0"}
        values: 0+50x20
      - series: tracer_rank_peer_wait_seconds_total{instance="b", target="mixed", rank="0"}
        values: 0x20
      - { series: 'tracer_rank_jobs{instance="a", target="mixed", rank="0"}', values: 1x20 }
      - { series: 'tracer_rank_jobs{instance="b", target="mixed", rank="0"}', values: 1x20 }
    alert_rule_test:
      - { alertname: TracerStraggler, eval_time: 9m }
      - alertname: TracerStraggler
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, instance: b, target: gpt, rank: "1" }
            exp_annotations:
              summary: Another rank of gpt waits 50% of the time more than rank 1 does.
              description: Run `tracer diagnose` on the recordings of all ranks.

  - name: losses fire for ten minutes, also those before the first scrape
    interval: 1m
    input_series:
      - { series: 'tracer_target_lost_events_total{target="whole"}', values: 0x40 }
      - { series: 'tracer_target_lost_events_total{target="early"}', values: 9x40 }
      - { series: 'tracer_target_lost_events_total{target="late"}', values: 0x19 500x20 }
    alert_rule_test:
      - alertname: TracerLosingEvents
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: warning, target: early }
            exp_annotations:
              summary: The tracer lost events of early, so its counts are too low.
              description: Lower the target's budget, or give the tracer more CPU.
      - alertname: TracerLosingEvents
        eval_time: 21m
        exp_alerts:
          - exp_labels: { severity: warning, target: late }
            exp_annotations:
              summary: The tracer lost events of late, so its counts are too low.
              description: Lower the target's budget, or give the tracer more CPU.
      - { alertname: TracerLosingEvents, eval_time: 35m }

  - name: a lasting excess is over budget; a burst or a target with no budget is not
    interval: 1m
    input_series:
      - { series: 'tracer_target_overhead_ratio{target="over"}', values: 0.03x20 }
      - { series: 'tracer_target_budget_ratio{target="over"}', values: 0.02x20 }
      - { series: 'tracer_target_overhead_ratio{target="burst"}', values: 0.04 0.014x19 }
      - { series: 'tracer_target_budget_ratio{target="burst"}', values: 0.02x20 }
      - { series: 'tracer_target_overhead_ratio{target="off"}', values: 0.5x20 }
    alert_rule_test:
      - { alertname: TracerOverBudget, eval_time: 4m }
      - alertname: TracerOverBudget
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, target: over }
            exp_annotations:
              summary: Tracing slows over by an estimated 3%, which is over its budget.
              description: Samples are never paused, and each new process starts on credit. Detach, or raise the budget.

  - name: a leak and a kill; a warm-up and a slow leak with much room are none
    interval: 1m
    input_series:
      - { series: 'tracer_memory_bytes{instance="a", target="leak", device="cpu"}', values: 0+60x90 }
      - { series: 'tracer_memory_available_bytes{instance="a", target="leak"}', values: 9000-60x90 }
      - { series: 'tracer_memory_bytes{instance="a", target="warm", device="cpu"}', values: 0+600x10 6000x80 }
      - { series: 'tracer_memory_available_bytes{instance="a", target="warm"}', values: 9000-600x10 3000x80 }
      - { series: 'tracer_memory_bytes{instance="a", target="slow", device="cpu"}', values: 0+1x90 }
      - { series: 'tracer_memory_available_bytes{instance="a", target="slow"}', values: 9000-1x90 }
      - { series: 'tracer_out_of_memory_total{instance="a", target="leak", type="killed"}', values: 0x85 1x5 }
      - { series: 'tracer_out_of_memory_total{instance="a", target="warm", type="killed"}', values: 0x90 }
    alert_rule_test:
      - { alertname: TracerMemoryRunningOut, eval_time: 35m }
      - { alertname: TracerMemoryRunningOut, eval_time: 55m }
      - alertname: TracerMemoryRunningOut
        eval_time: 90m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, target: leak }
            exp_annotations:
              summary: leak keeps growing, and will run out of memory in 1h 0m 0s.
              description: Run `tracer diagnose` on its recording on a.
      - alertname: TracerOutOfMemory
        eval_time: 90m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, target: leak, type: killed }
            exp_annotations:
              summary: leak ran out of memory (killed).
              description: Run `tracer diagnose` on its snapshot on a.

  - name: the tracer's own failures; a job that ends is none
    interval: 1m
    input_series:
      - { series: 'tracer_target_up{instance="a", target="cut"}', values: 1 1 0x4 }
      - { series: 'tracer_target_up{instance="a", target="ended"}', values: 1 1 stale }
      - { series: 'up{job="tracer", instance="a"}', values: 1 0 1x8 }
      - { series: 'up{job="tracer", instance="b"}', values: 0x10 }
      - { series: 'up{job="other", instance="b"}', values: 0x10 }
    alert_rule_test:
      - alertname: TracerRecordingStopped
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, target: cut }
            exp_annotations:
              summary: The recording of cut is no longer written, and was not closed.
              description: Read the tracer's log on a.
      - alertname: TracerDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, job: tracer, instance: b }
            exp_annotations:
              summary: The tracer on b does not answer.
              description: None of its other alerts can fire. Read its log.
