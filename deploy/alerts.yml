groups:
  - name: histogate
    rules:
      - alert: HistogateUnreachable
        expr: up{job="histogate"} == 0
        for: 2m
        annotations: { summary: The console or its database does not answer. }
      - alert: HistogateProcessMissing
        expr: histogate_processes{task=~"listener|analysis"} == 0
        for: 2m
        annotations: { summary: "No {{ $labels.task }} process is alive." }
      - alert: HistogateFallingBehind
        expr: histogate_oldest_job_seconds > 3600
        annotations: { summary: A slide has waited for over an hour. }
      - alert: HistogateSlidesFailed
        expr: histogate_slides{status="failed"} > 0
        annotations: { summary: Failed or held slides wait for an operator. }
      - alert: HistogateManyRescans
        expr: histogate_needs_rescan_last_day >= 5 and histogate_needs_rescan_last_day / histogate_quality_checked_last_day > 0.1
        annotations: { summary: Over a tenth of the last day's scans need a rescan. A scanner may need service. }
      - alert: HistogateDeliveryStuck
        expr: histogate_oldest_delivery_seconds > 1800
        annotations: { summary: "{{ $labels.destination }} has not taken a report for half an hour." }
      - alert: HistogateDeliveryRefused
        expr: histogate_deliveries_refused > 0
        annotations: { summary: "{{ $labels.destination }} refused a report or heat map." }
      - alert: HistogateWrongPatient
        expr: histogate_deliveries_to_remove > 0
        annotations: { summary: "A report in {{ $labels.destination }} is filed under the wrong patient." }
      - alert: HistogateFolderUnreadable
        expr: histogate_folder_problem > 0
        for: 10m
        annotations: { summary: A watched folder cannot be read. }
      - alert: HistogateDiskLow
        expr: histogate_disk_free_bytes < 20e9
        annotations: { summary: The spool's disk has less than 20 GB free. }
