# Prometheus rules for stages that run with --metrics, scraped as the job "walpipe" with a label
# "stage" that names the program, or is "archive". `schemactl status` on main covers shops that cannot be scraped.
groups:
  - name: walpipe
    rules:
      - alert: WalpipeStageDown
        expr: up{job="walpipe"} == 0
        for: 5m
        annotations:
          summary: "{{ $labels.stage }} on {{ $labels.instance }} is not running. Its last log lines say why."
      # Each restart resets the other rules' "for".
      - alert: WalpipeStageRestarting
        expr: changes(process_start_time_seconds{job="walpipe",stage!="archive"}[15m]) > 5
        annotations:
          summary: "{{ $labels.stage }} on {{ $labels.instance }} keeps restarting. Its log says why."
      - alert: WalpipeStageUnhealthy
        expr: walpipe_healthy == 0
        for: 5m
        annotations:
          summary: "{{ $labels.stage }} on {{ $labels.instance }} cannot reach its server, or is stalled. /healthz says which."
      - alert: WalpipeCaptureSilent
        expr: time() - walpipe_last_transaction_timestamp_seconds{stage="pgcapture"} > 300
        for: 5m
        annotations:
          summary: "pgcapture on {{ $labels.instance }} sends not even heartbeats, so its slot keeps WAL."
      - alert: WalpipeApplySilent
        expr: time() - walpipe_last_transaction_timestamp_seconds{stage="pgapply"} > 900
        for: 5m
        annotations:
          summary: "pgapply on {{ $labels.instance }} gets not even heartbeats or reports."
      - alert: WalpipeLagging
        expr: walpipe_lag_seconds{stage="pgapply"} > 300 and rate(walpipe_transactions_total{stage="pgapply"}[5m]) > 0
        for: 15m
        annotations:
          summary: "pgapply on {{ $labels.instance }} is {{ $value | humanizeDuration }} behind."
      - alert: WalpipeParked
        expr: increase(walpipe_parked_total[15m]) > 0
        annotations:
          summary: "Main has parked a worker's transaction. See `schemactl parked list`."
      - alert: WalpipeMessageRefused
        expr: increase(walpipe_refused_total[15m]) > 0
        annotations:
          summary: "natssub on {{ $labels.instance }} has refused a damaged or forged message."
