# A Prometheus rule file. The chart wraps it in a PrometheusRule.
groups:
  - name: narwhal-scheduler
    rules:
      - alert: NarwhalNoLeader
        expr: absent(narwhal_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No scheduler replica leads, so no pod is placed.
          description: Run narwhal doctor, and read the log of Deployment yunikorn-scheduler.
      - alert: NarwhalQueueFileRefused
        expr: max(narwhal_queue_file_refused) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The stored queue file is invalid, so the last good one is in force.
          description: Run narwhal doctor, which names the line and a fix.
      - alert: NarwhalQueueFileNotSaved
        expr: min(narwhal_queue_file_saved) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The queue file in force is not saved, so a start could not fall back on it.
          description: Run narwhal doctor, and read the log of Deployment yunikorn-scheduler.
      - alert: NarwhalBindsFailing
        expr: sum(increase(narwhal_bind_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Binds have been failing for 15 minutes.
          description: List the Events with the reason PodBindFailure or PodVolumesBindFailure.
      - alert: NarwhalSlowPasses
        expr: |
          sum(rate(yunikorn_scheduler_scheduling_cycle_milliseconds_sum[5m]))
            / sum(rate(yunikorn_scheduler_scheduling_cycle_milliseconds_count[5m])) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A scheduling pass takes {{ $value | humanizeDuration }} on average.
          description: Check narwhal_loop_longest_step_seconds, the scheduler's CPU and memory against its limits, then /debug/pprof/ on the leader.
      - alert: NarwhalPodsWaitingLong
        expr: max by (queue) (narwhal_longest_wait_seconds{queue!=""}) > 6 * 3600
        for: 5m
        labels: {severity: info}
        annotations:
          summary: A pod has waited {{ $value | humanizeDuration }} in queue {{ $labels.queue }}.
          description: Its PodScheduled condition says why.
      - alert: NarwhalPodsInNoQueue
        expr: sum by (reason) (narwhal_waiting_pods{queue=""}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pods wait outside any queue ({{ $labels.reason }}).
          description: No queue accepts them, or their users' groups cannot be looked up. Their PodScheduled condition says which.
      - alert: NarwhalApplicationsRejected
        expr: sum(increase(yunikorn_scheduler_application_submission_total{result="rejected"}[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: Applications were rejected, and their pods failed.
          description: Events with the reason ApplicationFailed name the rule or ACL that refused.
  - name: narwhal-admission
    rules:
      - alert: NarwhalAdmissionDown
        expr: absent(narwhal_admission_ready == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No admission controller is ready.
          description: Only the admission policies guard new pods, or they are refused if the failure policy is Fail. Run narwhal doctor.
      # The admission controller renews its CAs 30 days before they expire.
      - alert: NarwhalCertificateExpiring
        expr: min by (certificate) (narwhal_admission_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The webhook's certificate {{ $labels.certificate }} expires in {{ $value | humanizeDuration }}.
          description: Renewal has failed. Read the log of Deployment yunikorn-admission-controller.
      - alert: NarwhalAdmissionSlow
        expr: histogram_quantile(0.99, sum by (le, webhook) (rate(narwhal_admission_request_duration_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Webhook {{ $labels.webhook }} takes over a second for 1% of requests.
          description: The API server holds each write that long. Check the admission controller's CPU limit.
