# Prometheus's alerting rules for corestream's monitors. See alerts.md.
# Every replica of the service gives the same series, so each rule joins them into one alert for a monitor.
groups:
  - name: corestream
    rules:
      - alert: CorestreamDrift
        expr: max by (stream, monitor) (corestream_drift_score) > 1
        labels:
          severity: warning
        # The names are annotations and not labels, so that the alert stays the same one while they change.
        annotations:
          summary: '{{ $labels.stream }} has drifted: the monitor {{ $labels.monitor }} scores {{ printf "%.2f" $value }}'
          groups: >-
            {{ range $i, $each := printf "sort_desc(max by (group) (corestream_drift_group_score{stream=%q,monitor=%q}))" $labels.stream $labels.monitor | query }}{{ if $i }}, {{ end }}{{ $each | label "group" }}{{ end }}
            {{- range printf "max(corestream_drift_groups{stream=%q,monitor=%q}) - 10 > 0" $labels.stream $labels.monitor | query }} and {{ value . }} more{{ end }}
          columns: >-
            {{ range $i, $each := printf "sort_desc(max by (column) (corestream_drift_column_score{stream=%q,monitor=%q}))" $labels.stream $labels.monitor | query }}{{ if $i }}, {{ end }}{{ $each | label "column" }}{{ end }}
          report: corestream monitors {{ $labels.stream }} {{ $labels.monitor }}

      - alert: CorestreamMonitorFailing
        expr: max by (stream, monitor) (corestream_monitor_failing) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The monitor {{ $labels.monitor }} of {{ $labels.stream }} gives an error and no score
          report: corestream monitors {{ $labels.stream }} {{ $labels.monitor }}

      - alert: CorestreamMonitorOverdue
        expr: min by (stream, monitor) (corestream_monitor_overdue_seconds) > 600
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The monitor {{ $labels.monitor }} of {{ $labels.stream }} is not being run, so its score is old

      - alert: CorestreamMonitorsUnseen
        expr: max(corestream_monitors_readable) == 0 or absent(corestream_monitors_readable)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: No service is being scraped, or none can read all monitors from Redis, so drift may go unseen
