# Targets need the labels job="afterward" and component=SERVICE. docs/runbook.md says what to do about each.
# Replicas of a service report the same gauges, hence `max`.
groups:
  - name: afterward-services
    rules:
      - alert: AfterwardServiceDown
        expr: >-
          label_replace(absent(up{job="afterward", component="gateway"} == 1), "component", "gateway", "", "")
          or label_replace(absent(up{job="afterward", component="features"} == 1), "component", "features", "", "")
          or label_replace(absent(up{job="afterward", component="scoring"} == 1), "component", "scoring", "", "")
          or label_replace(absent(up{job="afterward", component="alerting"} == 1), "component", "alerting", "", "")
          or label_replace(absent(up{job="afterward", component="worklist"} == 1), "component", "worklist", "", "")
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "No replica of {{ $labels.component }} is up."
          description: Read its log, and run `afterward doctor`.
      - alert: AfterwardOutage
        expr: sum by (namespace, worker) (increase(afterward_outages_total[3m])) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.worker }} is retrying after transient errors, or has halted."
          description: Its log names the cause. Work is retried automatically, so do not restart it.
      - alert: AfterwardBacklog
        expr: max by (namespace, topic) (afterward_lag_messages) > 1000
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.topic }} has consumer lag, which delays new tasks."
          description: Expected during a backfill. Otherwise add replicas of its consumer.
      - alert: AfterwardStalled
        expr: >-
          max by (namespace, topic) (min_over_time(afterward_lag_messages[10m])) > 0
          unless sum by (namespace, topic) (increase(afterward_messages_total[10m])) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Messages wait on {{ $labels.topic }}, and none is being handled."
          description: Run `afterward doctor`, and read the log of the service that reads it.
      - alert: AfterwardChartsStalled
        expr: >-
          max by (namespace) (min_over_time(afterward_charts_waiting[10m])) > 0
          unless sum by (namespace) (increase(afterward_evaluations_total[10m])) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Charts are due, and none is being evaluated.
          description: Evaluation waits until every partition of fhir.events is read. Look at its lag.
      - alert: AfterwardTasksLate
        expr: >-
          histogram_quantile(0.95, sum by (namespace, le) (rate(afterward_event_to_task_seconds_bucket[15m]))) > 300
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Events take over five minutes to reach the worklist.
          description: Look for the topic with lag.
      - alert: AfterwardEvaluationFaults
        expr: sum by (namespace) (increase(afterward_evaluation_faults_total[2h])) > 0
        labels: { severity: warning }
        annotations:
          summary: A chart cannot be evaluated, so its patient's tasks are stale.
          description: Report the error location that the feature service logs.

  - name: afterward-feed
    rules:
      - alert: AfterwardTopicLost
        # A service may count a loss while it starts, before the first scrape, which `increase` does not see.
        expr: >-
          sum by (namespace) (
            increase(afterward_topic_losses_total[2h]) > 0
            or (afterward_topic_losses_total > 0 unless afterward_topic_losses_total offset 1h)
          )
        labels: { severity: critical }
        annotations:
          summary: A topic was recreated or has lost messages. The log names it.
          description: If it is fhir.events, have the latest events sent again, and do not rebuild without an export.
      - alert: AfterwardLedgerRewound
        # Alerting may count a rewind while it starts, before the first scrape, which `increase` does not see.
        expr: >-
          sum by (namespace) (
            increase(afterward_ledger_rewinds_total[2h]) > 0
            or (afterward_ledger_rewinds_total > 0 unless afterward_ledger_rewinds_total offset 1h)
          )
        labels: { severity: critical }
        annotations:
          summary: The database has reverted to an older state.
          description: Missing tasks return by themselves. Tell the care teams that their latest entries may be lost.
      - alert: AfterwardRecordsRejected
        # A labelled counter appears at its first count, which `increase` does not see.
        expr: >-
          sum by (namespace, topic) (
            increase(afterward_rejected_total[1h]) > 0
            or (afterward_rejected_total unless afterward_rejected_total offset 1h)
          ) > 0
        labels: { severity: warning }
        annotations:
          summary: "Records from {{ $labels.topic }} were sent to the dead-letter topic."
          description: Run `afterward rejected list`, fix the cause, then `afterward rejected resend`.
      - alert: AfterwardDiagnosesUnknown
        expr: max by (namespace) (afterward_diagnoses_unknown) == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Too many diagnoses have no recognised code, so risks may be too low.
          description: Run `afterward check` on an export, map the codes, then `afterward rebuild`.
      - alert: AfterwardSourceFailing
        expr: max by (namespace, source, mode) (afterward_source_failures) > 0
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.source }} cannot be read."
          description: The gateway's log names the cause.
      - alert: AfterwardNotificationsLost
        expr: sum by (namespace) (increase(afterward_notifications_lost_total[1h])) > 0
        labels: { severity: warning }
        annotations:
          summary: A subscription skipped events.
          description: A polled source fills the gap. Without one, send an export.
      - alert: AfterwardWriteBackLate
        expr: max by (namespace) (afterward_outbox_oldest_seconds) > 900
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Results have waited over 15 minutes for the hospital's server.
          description: Run `afterward writeback status`.
      - alert: AfterwardWriteBackRefused
        expr: max by (namespace) (afterward_outbox_refused) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The hospital's server rejected results.
          description: Run `afterward writeback status`, fix the cause, then `afterward writeback retry`.

  - name: afterward-models
    rules:
      - alert: AfterwardModelFolderDamaged
        expr: max by (namespace) (afterward_model_faults) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: A model cannot be read. Running scorers keep the version that they had; new ones may not start.
          description: Restore the model directory, or run `afterward models rollback`.
      - alert: AfterwardProgramLost
        # To a scorer that has just started, an empty volume looks like a site that has trained nothing.
        expr: >-
          max by (namespace, program) (afterward_program_off) == 1
          and min by (namespace, program) (min_over_time(afterward_program_off[1d])) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.program }} had a model within the last day, and a scorer now has none."
          description: Mount or restore the model directory, then run `afterward refresh`.
      - alert: AfterwardAlarm
        expr: max by (namespace, alarm, subject) (afterward_alarm) == 1
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "Alarm: {{ $labels.alarm }} {{ $labels.subject }}"
          description: Tell the clinical owner. The runbook has a row for each alarm.
      - alert: AfterwardModelRanksPoorly
        expr: >-
          max by (namespace, program) (afterward_model_auc{role="serving"}) < 0.6
          and max by (namespace, program) (afterward_model_events{role="serving"}) >= 100
        for: 1d
        labels: { severity: warning }
        annotations:
          summary: "The AUC of {{ $labels.program }} is under 0.6."
          description: Tell the clinical owner. Train again, or pause the pathway.
      - alert: AfterwardModelMiscalibrated
        expr: >-
          (max by (namespace, program) (afterward_model_calibration{role="serving"}) > 1.5
           or max by (namespace, program) (afterward_model_calibration{role="serving"}) < 0.67)
          and max by (namespace, program) (afterward_model_events{role="serving"}) >= 100
        for: 1d
        labels: { severity: warning }
        annotations:
          summary: "Outcomes in {{ $labels.program }} differ from its risks by a factor of over 1.5."
          description: Tell the clinical owner. Train again, or pause the pathway.
      - alert: AfterwardModelDrifted
        expr: max by (namespace, program) (afterward_model_drift{role="serving"}) > 0.25
        for: 1d
        labels: { severity: warning }
        annotations:
          summary: "The risks of {{ $labels.program }} have shifted since its first months."
          description: Look for a changed input before a changed population.
