# Prometheus alert rules. alerts.test.yml tests them: promtool test rules deploy/alerts.test.yml
groups:
  - name: matinee
    rules:
      - alert: MatineeDown
        expr: up{job="matinee"} == 0 or matinee_workers == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A server is unreachable, or has no worker.

      - alert: MatineeHighErrorRate
        expr: |
          sum by (job) (rate(matinee_call_seconds_count{code=~"DEADLINE_EXCEEDED|INTERNAL|RESOURCE_EXHAUSTED|UNAVAILABLE"}[5m]))
            / sum by (job) (rate(matinee_call_seconds_count[5m])) > 0.01
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Over 1% of calls fail with a server error, or are shed.

      - alert: MatineeStoreUnreachable
        # A server without a store has no lag.
        expr: matinee_store_lag_seconds > 5
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: A worker cannot read the feedback store, so writes fail and lists grow stale.

      - alert: MatineeHighLatency
        expr: |
          histogram_quantile(0.99,
            sum by (job, le) (rate(matinee_call_seconds_bucket{rpc="Recommend", code="OK"}[5m]))) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The p99 latency of Recommend is over 50 ms.

      - alert: MatineeWorkersRestarting
        expr: increase(matinee_worker_restarts_total[15m]) > 2
        labels: { severity: warning }
        annotations:
          summary: Workers keep exiting or hanging. Check the log and the memory limit.

      - alert: MatineeVersionNotLoading
        expr: rate(matinee_load_failures_total[2m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A promoted version cannot be loaded, so the previous one still serves.

      - alert: MatineeTrainingFailed
        expr: max by (job) (matinee_last_training_outcome{outcome=~"failed|rejected"}) == 1
        labels: { severity: warning }
        annotations:
          summary: The latest training failed, or its version failed a promotion check.

      - alert: MatineeModelStale
        expr: min by (job) (matinee_model_age_seconds{role="live"}) > 2 * 86400
        labels: { severity: warning }
        annotations:
          summary: The live version is over two days old.

      - alert: MatineeFeedbackStopped
        expr: |
          sum by (job) (rate(matinee_events_stored_total{kind="feedback"}[30m])) == 0
            and sum by (job) (rate(matinee_events_stored_total{kind="feedback"}[1d])) > 0
            and sum by (job) (rate(matinee_lists_total[30m])) > 1
        labels: { severity: warning }
        annotations:
          summary: Lists are being served, but no feedback has arrived for 30 minutes.

      - alert: MatineeUnknownMovieIds
        expr: |
          sum by (job) (rate(matinee_unknown_movie_ids_total{access="write"}[15m]))
            / sum by (job) (rate(matinee_events_stored_total{kind="feedback"}[15m])) > 0.05
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Over 5% of feedback names a movie that is not in the catalog.

      - alert: MatineeEmptyLists
        expr: |
          sum by (job) (rate(matinee_empty_lists_total{row="top_picks"}[15m]))
            / sum by (job) (rate(matinee_lists_total[15m])) > 0.02
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Over 2% of lists are top picks without a movie. Check labels and availability.
