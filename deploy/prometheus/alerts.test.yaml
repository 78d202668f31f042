# Each alert is quiet at one time and fires at another, and only for the series that deserve it.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - { series: 'jev_rule_verdicts_total{agent="bad", verdict="failed", evidence="full"}', values: 0+2x60 }
      - { series: 'jev_rule_verdicts_total{agent="bad", verdict="success", evidence="full"}', values: 0+8x60 }
      - { series: 'jev_rule_verdicts_total{agent="bad", verdict="success", evidence="none"}', values: 0+100x60 }
      - { series: 'jev_rule_verdicts_total{agent="good", verdict="failed", evidence="full"}', values: 0+1x60 }
      - { series: 'jev_rule_verdicts_total{agent="good", verdict="success", evidence="full"}', values: 0+19x60 }
      - { series: 'jev_rule_verdicts_total{agent="rare", verdict="failed", evidence="full"}', values: 0+0.2x60 }
    alert_rule_test:
      - { alertname: JevAgentFailing, eval_time: 5m }
      - alertname: JevAgentFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: { agent: bad, severity: warning }
            exp_annotations:
              summary: Over 10% of the runs of bad fail their rules. See which checks fail on the agent dashboard.

  - interval: 1m
    input_series:
      - { series: 'jev_verdicts_total{agent="bad", verdict="degraded", evidence="full"}', values: 0+3x60 }
      - { series: 'jev_verdicts_total{agent="bad", verdict="success", evidence="full"}', values: 0+7x60 }
      - { series: 'jev_verdicts_total{agent="good", verdict="degraded", evidence="full"}', values: 0+1x60 }
      - { series: 'jev_verdicts_total{agent="good", verdict="success", evidence="full"}', values: 0+9x60 }
    alert_rule_test:
      - { alertname: JevAgentSuccessRateLow, eval_time: 20m }
      - alertname: JevAgentSuccessRateLow
        eval_time: 45m
        exp_alerts:
          - exp_labels: { agent: bad, severity: warning }
            exp_annotations:
              summary: Under 80% of the runs of bad succeed.

  - interval: 1m
    input_series:
      - { series: 'jev_rule_verdicts_total{agent="bad", verdict="success", evidence="none"}', values: 0+5x60 }
      - { series: 'jev_rule_verdicts_total{agent="good", verdict="success", evidence="full"}', values: 0+5x60 }
    alert_rule_test:
      - { alertname: JevRunsWithoutEvidence, eval_time: 10m }
      - alertname: JevRunsWithoutEvidence
        eval_time: 30m
        exp_alerts:
          - exp_labels: { agent: bad, severity: warning }
            exp_annotations:
              summary: Runs of bad carry no content, so most checks are skipped. Turn content capture on.

  - interval: 1m
    input_series:
      - { series: 'jev_checks_total{check="a", status="error"}', values: 0x10 1+1x30 }
      - { series: 'jev_checks_total{check="b", status="fail"}', values: 0+1x40 }
    alert_rule_test:
      - { alertname: JevRuleBroken, eval_time: 10m }
      - alertname: JevRuleBroken
        eval_time: 20m
        exp_alerts:
          - exp_labels: { check: a, severity: warning }
            exp_annotations:
              summary: The check a breaks instead of passing or failing. Its message in the verdicts says why.

  - interval: 1m
    input_series:
      - { series: 'jev_build_info{instance="a"}', values: 1x5 stale }
      - { series: 'jev_build_info{instance="b"}', values: 1x20 stale }
    alert_rule_test:
      - { alertname: JevDown, eval_time: 18m }
      - alertname: JevDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No replica of Jev answers. Spans wait in Kafka until its retention ends.

  - interval: 1m
    input_series:
      - { series: 'jev_stage_ready{stage="cases"}', values: 0x30 }
      - { series: 'jev_stage_ready{stage="intake"}', values: 0x5 1x25 }
    alert_rule_test:
      - { alertname: JevStageNotReady, eval_time: 10m }
      - alertname: JevStageNotReady
        eval_time: 20m
        exp_alerts:
          - exp_labels: { stage: cases, severity: critical }
            exp_annotations:
              summary: The stage cases cannot work. /readyz says what it waits for.

  - interval: 1m
    input_series:
      - { series: 'jev_stage_failures_total{stage="cases"}', values: 0+1x30 }
      - { series: 'jev_stage_failures_total{stage="intake"}', values: 0x10 1x20 }
    alert_rule_test:
      - { alertname: JevStageFailing, eval_time: 5m }
      - alertname: JevStageFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { stage: cases, severity: warning }
            exp_annotations:
              summary: The stage cases keeps starting again. The log has the error.

  - interval: 1m
    input_series:
      - { series: 'jev_watermark_timestamp_seconds{partition="0"}', values: 0+60x40 }
      - { series: 'jev_watermark_timestamp_seconds{partition="1"}', values: 0+60x10 600x30 }
    alert_rule_test:
      - { alertname: JevVerdictsDelayed, eval_time: 20m }
      - alertname: JevVerdictsDelayed
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: Verdicts are over 10 minutes behind. Find the stage that lags, and add replicas.

  - interval: 1m
    input_series:
      - { series: 'jev_lag_records{stage="intake"}', values: 20000+1000x30 }
      - { series: 'jev_lag_records{stage="cases"}', values: 90000-1000x30 }
      - { series: 'jev_lag_records{stage="judge"}', values: 20000+1000x30 }
    alert_rule_test:
      - { alertname: JevLagGrowing, eval_time: 10m }
      - alertname: JevLagGrowing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { stage: intake, severity: warning }
            exp_annotations:
              summary: The stage intake reads more slowly than records arrive. Add replicas.

  - interval: 1m
    input_series:
      - { series: 'jev_offsets_lost_total{stage="intake"}', values: _x10 500x20 }
      - { series: 'jev_offsets_lost_total{stage="cases"}', values: 0x30 }
    alert_rule_test:
      - { alertname: JevOffsetsLost, eval_time: 5m }
      - alertname: JevOffsetsLost
        eval_time: 15m
        exp_alerts:
          - exp_labels: { stage: intake, severity: critical }
            exp_annotations:
              summary: Retention removed records before intake read them. Keep the topic longer.

  - interval: 1m
    input_series:
      - { series: 'jev_dead_letters_total{reason="too_large"}', values: _x10 1x40 }
    alert_rule_test:
      - { alertname: JevDeadLetters, eval_time: 40m }
      - alertname: JevDeadLetters
        eval_time: 15m
        exp_alerts:
          - exp_labels: { reason: too_large, severity: warning }
            exp_annotations:
              summary: Input records are unreadable (too_large). They are kept on the dead-letters topic.

  - interval: 1m
    input_series:
      - { series: 'jev_suites_last_reload_successful', values: 1x10 0x20 }
    alert_rule_test:
      - { alertname: JevSuitesRefused, eval_time: 10m }
      - alertname: JevSuitesRefused
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: A changed suite was refused, and a restart would fail. Run jev check.

  - interval: 1m
    input_series:
      - { series: 'jev_judge_backlog_age_seconds', values: 0+60x60 }
      - { series: 'jev_judge_max_wait_seconds', values: 3600x60 }
    alert_rule_test:
      - { alertname: JevJudgeBacklogOld, eval_time: 30m }
      - alertname: JevJudgeBacklogOld
        eval_time: 50m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Runs have waited for the judge for half of judge.max_wait, after which they get no judge score.

  - interval: 1m
    input_series:
      - { series: 'jev_judge_backlog_overloaded', values: 0x5 1x30 }
    alert_rule_test:
      - { alertname: JevJudgeOverloaded, eval_time: 15m }
      - alertname: JevJudgeOverloaded
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Runs arrive faster than the judge's limits allow. Raise the limits or sample fewer runs.

  - interval: 1m
    input_series:
      - { series: 'jev_judge_paused', values: 0x10 1x15 0 1x20 }
    alert_rule_test:
      - { alertname: JevJudgePaused, eval_time: 15m }
      - alertname: JevJudgePaused
        eval_time: 32m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: The judge is down, throttled or out of quota. Rules go on, and its requests wait in Kafka.

  - interval: 1m
    input_series:
      - { series: 'jev_judge_requests_total{result="error"}', values: 0x20 0+5x40 }
      - { series: 'jev_judge_requests_total{result="scored"}', values: 0+5x60 }
    alert_rule_test:
      - { alertname: JevJudgeErrors, eval_time: 20m }
      - alertname: JevJudgeErrors
        eval_time: 55m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Over 10% of the runs sent to the judge get no score. Their verdicts say why.

  - interval: 1m
    input_series:
      - { series: 'jev_judge_budget_spent_tokens', values: 0+50x20 }
      - { series: 'jev_judge_budget_limit_tokens', values: 1000x20 }
    alert_rule_test:
      - { alertname: JevJudgeBudgetNearlySpent, eval_time: 15m }
      - alertname: JevJudgeBudgetNearlySpent
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: info }
            exp_annotations:
              summary: The judge has used 90% of judge.daily_tokens.

  - interval: 1m
    input_series:
      - { series: 'jev_judge_calibration_drifted', values: 0x10 1x10 }
    alert_rule_test:
      - { alertname: JevJudgeDrifted, eval_time: 10m }
      - alertname: JevJudgeDrifted
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: The judge no longer agrees with the golden set. Run jev calibrate to see where.

  - interval: 1m
    input_series:
      - { series: 'jev_judge_calibration_failures_total', values: 0x10 1x10 }
    alert_rule_test:
      - { alertname: JevJudgeCalibrationFailing, eval_time: 10m }
      - alertname: JevJudgeCalibrationFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Calibration did not finish, so drift would go unseen. The log says why.
