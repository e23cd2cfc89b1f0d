# What to do about each is in the manual, under its name in monitoring.md.
groups:
  - name: windrose
    rules:
      - alert: WindroseDown
        expr: up{job="windrose"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The gateway does not answer."}
      - alert: WindroseAdapterDown
        expr: windrose_adapter_up == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The adapter {{ $labels.adapter }} or one of its links is down."}
      - alert: WindroseBacklogOld
        expr: windrose_backlog_oldest_seconds > 900
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "Events have waited over 15 minutes for {{ $labels.adapter }}."}
      - alert: WindroseDeadLetters
        expr: windrose_dead_letters > 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "Deliveries have been given up."}
      - alert: WindroseEventsTrimmed
        expr: increase(windrose_deliveries_total{outcome="trimmed"}[1h]) > 0
        labels: {severity: critical}
        annotations: {summary: "Events were removed before {{ $labels.adapter }} could deliver them."}
      - alert: WindroseDiskLow
        expr: windrose_store_room_bytes < 1e9
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "The store has room for less than a gigabyte."}
      - alert: WindroseStoreRefusing
        expr: windrose_store_up == 0 or increase(windrose_store_failures_total[2m]) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The store refuses events."}
      - alert: WindroseEventsDamaged
        expr: windrose_store_damaged_events > 0
        labels: {severity: critical}
        annotations: {summary: "The store holds events that cannot be read."}
      - alert: WindroseDirectoryStale
        expr: windrose_directory_up == 0 unless windrose_directory_held == 1
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "The directory cannot be copied, so leavers keep their access."}
      - alert: WindroseDirectoryHeld
        expr: windrose_directory_held == 1
        labels: {severity: critical}
        annotations: {summary: "A refresh of the directory waits for an administrator."}
      - alert: WindroseTicketExpiring
        expr: windrose_zephyr_ticket_expiry_timestamp_seconds - time() < 900
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The Kerberos ticket of {{ $labels.adapter }} is not being renewed."}
      - alert: WindroseCertificateExpiring
        expr: windrose_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "The certificate in {{ $labels.key }} ends within 14 days."}
      - alert: WindroseReloadFailed
        expr: windrose_config_last_reload_successful == 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "The last reload failed."}
      - alert: WindroseRestartNeeded
        expr: windrose_config_restart_needed == 1
        for: 2m
        labels: {severity: info}
        annotations: {summary: "A changed setting waits for a restart."}
      - alert: WindroseLoopBroken
        expr: increase(windrose_loop_breaks_total[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "A loop through {{ $labels.adapter }} was broken."}
      - alert: WindroseDeliveriesExpired
        expr: increase(windrose_deliveries_total{outcome="expired"}[1h]) > 0
        labels: {severity: warning}
        annotations: {summary: "Events reached their ttl before {{ $labels.adapter }} could deliver them."}
      - alert: WindroseMessagesMissed
        expr: increase(windrose_gaps_total[1h]) > 0
        labels: {severity: warning}
        annotations: {summary: "A peer of {{ $labels.adapter }} no longer had all that the gateway had missed."}
      - alert: WindroseLinkInputRefused
        expr: increase(windrose_link_refusals_total[1h]) > 0
        labels: {severity: warning}
        annotations: {summary: "Messages that came by a link of {{ $labels.adapter }} were refused."}
