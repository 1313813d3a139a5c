# Each test has a job for which the alert fires, and a similar one for which it must not.
rule_files: [alerts.yml]

tests:
  - name: MatineeDown
    interval: 1m
    input_series:
      - series: 'matinee_workers{job="failing"}'
        values: "0x60"
      - series: 'matinee_workers{job="healthy"}'
        values: 2x60
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="MatineeDown", alertstate="firing"})
        eval_time: 1h
        exp_samples: [{ labels: '{job="failing"}', value: 1 }]

  - name: MatineeHighErrorRate
    interval: 1m
    input_series:
      - series: 'matinee_call_seconds_count{job="failing", code="OK"}'
        values: 0+100x60
      - series: 'matinee_call_seconds_count{job="failing", code="UNAVAILABLE"}'
        values: 0+2x60
      - series: 'matinee_call_seconds_count{job="healthy", code="OK"}'
        values: 0+100x60
      - series: 'matinee_call_seconds_count{job="healthy", code="INVALID_ARGUMENT"}'
        values: 0+50x60
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="MatineeHighErrorRate", alertstate="firing"})
        eval_time: 1h
        exp_samples: [{ labels: '{job="failing"}', value: 1 }]

  - name: MatineeStoreUnreachable
    interval: 1m
    input_series:
      - series: 'matinee_store_lag_seconds{job="failing"}'
        values: 0+60x60
      - series: 'matinee_store_lag_seconds{job="healthy"}'
        values: 0.2x60
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="MatineeStoreUnreachable", alertstate="firing"})
        eval_time: 1h
        exp_samples: [{ labels: '{job="failing"}', value: 1 }]

  - name: MatineeHighLatency
    interval: 1m
    input_series:
      - series: 'matinee_call_seconds_bucket{job="failing", rpc="Recommend", code="OK", le="0.025"}'
        values: 0+90x60
      - series: 'matinee_call_seconds_bucket{job="failing", rpc="Recommend", code="OK", le="0.25"}'
        values: 0+100x60
      - series: 'matinee_call_seconds_bucket{job="failing", rpc="Recommend", code="OK", le="+Inf"}'
        values: 0+100x60
      - series: 'matinee_call_seconds_bucket{job="healthy", rpc="Recommend", code="OK", le="0.025"}'
        values: 0+995x60
      - series: 'matinee_call_seconds_bucket{job="healthy", rpc="Recommend", code="OK", le="0.25"}'
        values: 0+1000x60
      - series: 'matinee_call_seconds_bucket{job="healthy", rpc="Recommend", code="OK", le="+Inf"}'
        values: 0+1000x60
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="MatineeHighLatency", alertstate="firing"})
        eval_time: 1h
        exp_samples: [{ labels: '{job="failing"}', value: 1 }]

  - name: MatineeWorkersRestarting
    interval: 1m
    input_series:
      - series: 'matinee_worker_restarts_total{job="failing"}'
        values: 0+1x60
      - series: 'matinee_worker_restarts_total{job="healthy"}'
        values: "0x55 1x5"
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="MatineeWorkersRestarting", alertstate="firing"})
        eval_time: 1h
        exp_samples: [{ labels: '{job="failing"}', value: 1 }]

  - name: MatineeVersionNotLoading
    interval: 1m
    input_series:
      - series: 'matinee_load_failures_total{job="failing"}'
        values: 0+2x60
      - series: 'matinee_load_failures_total{job="healthy"}'
        values: "0x58 1x2"
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="MatineeVersionNotLoading", alertstate="firing"})
        eval_time: 1h
        exp_samples: [{ labels: '{job="failing"}', value: 1 }]

  - name: MatineeTrainingFailed
    interval: 1m
    input_series:
      - series: 'matinee_last_training_outcome{job="failing", outcome="rejected"}'
        values: 1x60
      - series: 'matinee_last_training_outcome{job="failing", outcome="promoted"}'
        values: "0x60"
      - series: 'matinee_last_training_outcome{job="healthy", outcome="rejected"}'
        values: "0x60"
      - series: 'matinee_last_training_outcome{job="healthy", outcome="promoted"}'
        values: 1x60
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="MatineeTrainingFailed", alertstate="firing"})
        eval_time: 1h
        exp_samples: [{ labels: '{job="failing"}', value: 1 }]

  - name: MatineeModelStale
    interval: 1m
    input_series:
      - series: 'matinee_model_age_seconds{job="failing", role="live"}'
        values: 180000x60
      - series: 'matinee_model_age_seconds{job="healthy", role="live"}'
        values: 90000x60
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="MatineeModelStale", alertstate="firing"})
        eval_time: 1h
        exp_samples: [{ labels: '{job="failing"}', value: 1 }]

  - name: MatineeFeedbackStopped
    interval: 1m
    input_series:
      - series: 'matinee_events_stored_total{job="failing", kind="feedback"}'
        values: 0+10x10 100x50
      - series: 'matinee_lists_total{job="failing"}'
        values: 0+600x60
      - series: 'matinee_events_stored_total{job="healthy", kind="feedback"}'
        values: "0x60"
      - series: 'matinee_lists_total{job="healthy"}'
        values: 0+600x60
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="MatineeFeedbackStopped", alertstate="firing"})
        eval_time: 1h
        exp_samples: [{ labels: '{job="failing"}', value: 1 }]

  - name: MatineeUnknownMovieIds
    interval: 1m
    input_series:
      - series: 'matinee_events_stored_total{job="failing", kind="feedback"}'
        values: 0+100x60
      - series: 'matinee_unknown_movie_ids_total{job="failing", access="write"}'
        values: 0+10x60
      - series: 'matinee_events_stored_total{job="healthy", kind="feedback"}'
        values: 0+100x60
      - series: 'matinee_unknown_movie_ids_total{job="healthy", access="write"}'
        values: 0+1x60
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="MatineeUnknownMovieIds", alertstate="firing"})
        eval_time: 1h
        exp_samples: [{ labels: '{job="failing"}', value: 1 }]

  - name: MatineeEmptyLists
    interval: 1m
    input_series:
      - series: 'matinee_lists_total{job="failing"}'
        values: 0+100x60
      - series: 'matinee_empty_lists_total{job="failing", row="top_picks"}'
        values: 0+5x60
      - series: 'matinee_lists_total{job="healthy"}'
        values: 0+100x60
      - series: 'matinee_empty_lists_total{job="healthy", row="saved"}'
        values: 0+20x60
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="MatineeEmptyLists", alertstate="firing"})
        eval_time: 1h
        exp_samples: [{ labels: '{job="failing"}', value: 1 }]
