# Alerts for Jev. After a change: promtool test rules deploy/prometheus/alerts.test.yaml
groups:
  - name: jev-agents
    rules:
      # First verdicts, so that a slow judge cannot delay it.
      - alert: JevAgentFailing
        expr: |
          sum by (namespace, job, agent) (increase(jev_rule_verdicts_total{verdict="failed", evidence!="none"}[30m]))
            / (sum by (namespace, job, agent) (increase(jev_rule_verdicts_total{evidence!="none"}[30m])) >= 20) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Over 10% of the runs of {{ $labels.agent }} fail their rules. See which checks fail on the agent dashboard.

      - alert: JevAgentSuccessRateLow
        expr: |
          sum by (namespace, job, agent) (increase(jev_verdicts_total{verdict!="success", evidence!="none"}[30m]))
            / (sum by (namespace, job, agent) (increase(jev_verdicts_total{evidence!="none"}[30m])) >= 20) > 0.2
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Under 80% of the runs of {{ $labels.agent }} succeed.

      - alert: JevRunsWithoutEvidence
        expr: |
          sum by (namespace, job, agent) (increase(jev_rule_verdicts_total{evidence="none"}[30m]))
            / (sum by (namespace, job, agent) (increase(jev_rule_verdicts_total[30m])) >= 5) > 0.1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Runs of {{ $labels.agent }} carry no content, so most checks are skipped. Turn content capture on.

      - alert: JevRuleBroken
        expr: sum by (namespace, job, check) (increase(jev_checks_total{status="error"}[15m])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The check {{ $labels.check }} breaks instead of passing or failing. Its message in the verdicts says why.

  - name: jev-pipeline
    rules:
      - alert: JevDown
        expr: max by (namespace, job) (max_over_time(jev_build_info[1d])) unless max by (namespace, job) (jev_build_info)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No replica of Jev answers. Spans wait in Kafka until its retention ends.

      - alert: JevStageNotReady
        expr: min by (namespace, job, stage) (jev_stage_ready) == 0
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: The stage {{ $labels.stage }} cannot work. /readyz says what it waits for.

      - alert: JevStageFailing
        expr: sum by (namespace, job, stage) (increase(jev_stage_failures_total[15m])) > 3
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The stage {{ $labels.stage }} keeps starting again. The log has the error.

      # One stuck input partition holds back every trace.
      - alert: JevVerdictsDelayed
        expr: time() - min by (namespace, job) (jev_watermark_timestamp_seconds) > 600
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Verdicts are over 10 minutes behind. Find the stage that lags, and add replicas.

      - alert: JevLagGrowing
        expr: |
          sum by (namespace, job, stage) (jev_lag_records{stage!="judge"}) > 10000
          and sum by (namespace, job, stage) (deriv(jev_lag_records[10m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The stage {{ $labels.stage }} reads more slowly than records arrive. Add replicas.

      # The second clause catches a count from before the first scrape.
      - alert: JevOffsetsLost
        expr: |
          sum by (namespace, job, stage) (
            increase(jev_offsets_lost_total[1h]) > 0
            or (jev_offsets_lost_total > 0 unless jev_offsets_lost_total offset 1h)
          )
        labels: { severity: critical }
        annotations:
          summary: Retention removed records before {{ $labels.stage }} read them. Keep the topic longer.

      - alert: JevDeadLetters
        expr: |
          sum by (namespace, job, reason) (
            increase(jev_dead_letters_total[15m]) > 0
            or (jev_dead_letters_total > 0 unless jev_dead_letters_total offset 15m)
          )
        labels: { severity: warning }
        annotations:
          summary: Input records are unreadable ({{ $labels.reason }}). They are kept on the dead-letters topic.

      - alert: JevSuitesRefused
        expr: min by (namespace, job) (jev_suites_last_reload_successful) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A changed suite was refused, and a restart would fail. Run jev check.

  - name: jev-judge
    rules:
      - alert: JevJudgeBacklogOld
        expr: max by (namespace, job) (jev_judge_backlog_age_seconds / jev_judge_max_wait_seconds) > 0.5
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Runs have waited for the judge for half of judge.max_wait, after which they get no judge score.

      - alert: JevJudgeOverloaded
        expr: max by (namespace, job) (jev_judge_backlog_overloaded) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Runs arrive faster than the judge's limits allow. Raise the limits or sample fewer runs.

      # Each retry lifts the pause for a moment.
      - alert: JevJudgePaused
        expr: max by (namespace, job) (avg_over_time(jev_judge_paused[15m])) > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The judge is down, throttled or out of quota. Rules go on, and its requests wait in Kafka.

      - alert: JevJudgeErrors
        expr: |
          sum by (namespace, job) (increase(jev_judge_requests_total{result!="scored"}[30m]))
            / (sum by (namespace, job) (increase(jev_judge_requests_total[30m])) >= 10) > 0.1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Over 10% of the runs sent to the judge get no score. Their verdicts say why.

      - alert: JevJudgeBudgetNearlySpent
        expr: max by (namespace, job) (jev_judge_budget_spent_tokens / jev_judge_budget_limit_tokens) > 0.9
        labels: { severity: info }
        annotations:
          summary: The judge has used 90% of judge.daily_tokens.

      - alert: JevJudgeDrifted
        expr: max by (namespace, job) (jev_judge_calibration_drifted) == 1
        labels: { severity: warning }
        annotations:
          summary: The judge no longer agrees with the golden set. Run jev calibrate to see where.

      - alert: JevJudgeCalibrationFailing
        expr: |
          sum by (namespace, job) (
            increase(jev_judge_calibration_failures_total[6h]) > 0
            or (jev_judge_calibration_failures_total > 0 unless jev_judge_calibration_failures_total offset 6h)
          )
        labels: { severity: warning }
        annotations:
          summary: Calibration did not finish, so drift would go unseen. The log says why.
