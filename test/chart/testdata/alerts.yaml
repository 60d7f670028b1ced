# Unit tests for promtool.
rule_files: [../../../charts/narwhal/files/alerts.yaml]
tests:
  - name: a healthy install with a standby fires no alert
    interval: 1m
    input_series:
      - {series: 'narwhal_leader{pod="a"}', values: 1x90}
      - {series: 'narwhal_leader{pod="b"}', values: 0x90}
      - {series: narwhal_admission_ready, values: 1x90}
      - {series: narwhal_queue_file_refused, values: 0x90}
      - {series: narwhal_queue_file_saved, values: 1x85 0x5}
      - {series: 'narwhal_waiting_pods{queue="root.a",reason="QueueLimit"}', values: 5x90}
      - {series: narwhal_bind_errors_total, values: 0x70 1x20}
      - {series: yunikorn_scheduler_scheduling_cycle_milliseconds_sum, values: 0+1x90}
      - {series: yunikorn_scheduler_scheduling_cycle_milliseconds_count, values: 0+100x90}
      - {series: 'narwhal_longest_wait_seconds{queue="root.a"}', values: 0+60x90}
      - {series: 'narwhal_admission_certificate_expiry_timestamp_seconds{certificate="ca1"}', values: 2592000x90}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 90m, exp_samples: []}
  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: narwhal_leader, values: 0x90}
      - {series: narwhal_admission_ready, values: 0x90}
      - {series: narwhal_queue_file_refused, values: 1x90}
      - {series: narwhal_queue_file_saved, values: 0x90}
      - {series: 'narwhal_waiting_pods{reason="ApplicationRejected"}', values: 5x90}
      - {series: narwhal_bind_errors_total, values: 0+1x90}
      - {series: yunikorn_scheduler_scheduling_cycle_milliseconds_sum, values: 0+60x90}
      - {series: yunikorn_scheduler_scheduling_cycle_milliseconds_count, values: 0+10x90}
      - {series: 'yunikorn_scheduler_application_submission_total{result="rejected"}', values: 0+1x90}
      - {series: 'narwhal_longest_wait_seconds{queue="root.a"}', values: 21600+60x90}
      - {series: 'narwhal_admission_certificate_expiry_timestamp_seconds{certificate="ca1"}', values: 86400x90}
      - {series: 'narwhal_admission_request_duration_seconds_bucket{le="6.5536"}', values: 0+1x90}
      - {series: 'narwhal_admission_request_duration_seconds_bucket{le="+Inf"}', values: 0+1x90}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertstate="firing"})', eval_time: 90m, exp_samples: [{labels: "{}", value: 11}]}
