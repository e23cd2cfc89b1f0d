# promtool test rules windrose.rules.test.yml
# Each alert is silent in the first minute, when all is well, and fires once its trouble has lasted.
rule_files:
  - windrose.rules.yml
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="windrose"}', values: 1 1 0x20}
    alert_rule_test:
      - {alertname: WindroseDown, eval_time: 1m}
      - alertname: WindroseDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: windrose, severity: critical}
            exp_annotations: {summary: "The gateway does not answer."}
  - interval: 1m
    input_series:
      - {series: 'windrose_adapter_up{adapter="bot"}', values: 1 1 0x20}
    alert_rule_test:
      - {alertname: WindroseAdapterDown, eval_time: 1m}
      - alertname: WindroseAdapterDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {adapter: bot, severity: critical}
            exp_annotations: {summary: "The adapter bot or one of its links is down."}
  - interval: 1m
    input_series:
      - {series: 'windrose_backlog_oldest_seconds{adapter="bot"}', values: 840+60x20}
    alert_rule_test:
      - {alertname: WindroseBacklogOld, eval_time: 1m}
      - alertname: WindroseBacklogOld
        eval_time: 5m
        exp_alerts:
          - exp_labels: {adapter: bot, severity: warning}
            exp_annotations: {summary: "Events have waited over 15 minutes for bot."}
  - interval: 1m
    input_series:
      - {series: 'windrose_dead_letters', values: 0 0 3x20}
    alert_rule_test:
      - {alertname: WindroseDeadLetters, eval_time: 1m}
      - alertname: WindroseDeadLetters
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Deliveries have been given up."}
  - interval: 1m
    input_series:
      - {series: 'windrose_deliveries_total{adapter="bot",outcome="trimmed"}', values: 0 0 5x20}
    alert_rule_test:
      - {alertname: WindroseEventsTrimmed, eval_time: 1m}
      - alertname: WindroseEventsTrimmed
        eval_time: 5m
        exp_alerts:
          - exp_labels: {adapter: bot, outcome: trimmed, severity: critical}
            exp_annotations: {summary: "Events were removed before bot could deliver them."}
  - interval: 1m
    input_series:
      - {series: 'windrose_store_room_bytes', values: 2000000000 1000000000 500000000x20}
    alert_rule_test:
      - {alertname: WindroseDiskLow, eval_time: 1m}
      - alertname: WindroseDiskLow
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The store has room for less than a gigabyte."}
  - interval: 1m
    input_series:
      - {series: 'windrose_store_up', values: 1 1 0x20}
    alert_rule_test:
      - {alertname: WindroseStoreRefusing, eval_time: 1m}
      - alertname: WindroseStoreRefusing
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The store refuses events."}
  - interval: 1m
    input_series:
      - {series: windrose_store_damaged_events, values: 0 0 1x20}
    alert_rule_test:
      - {alertname: WindroseEventsDamaged, eval_time: 1m}
      - alertname: WindroseEventsDamaged
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The store holds events that cannot be read."}
  - interval: 1m
    input_series:
      - {series: windrose_directory_up, values: 1 0x30}
      - {series: windrose_directory_held, values: 0x19 1x10}
    alert_rule_test:
      - {alertname: WindroseDirectoryStale, eval_time: 5m}
      - alertname: WindroseDirectoryStale
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The directory cannot be copied, so leavers keep their access."}
      - {alertname: WindroseDirectoryStale, eval_time: 25m}
      - {alertname: WindroseDirectoryHeld, eval_time: 15m}
      - alertname: WindroseDirectoryHeld
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "A refresh of the directory waits for an administrator."}
  - interval: 1m
    input_series:
      - {series: 'windrose_zephyr_ticket_expiry_timestamp_seconds{adapter="campus"}', values: 1000x20}
    alert_rule_test:
      - {alertname: WindroseTicketExpiring, eval_time: 1m}
      - alertname: WindroseTicketExpiring
        eval_time: 5m
        exp_alerts:
          - exp_labels: {adapter: campus, severity: critical}
            exp_annotations: {summary: "The Kerberos ticket of campus is not being renewed."}
  - interval: 1m
    input_series:
      - {series: 'windrose_certificate_expiry_timestamp_seconds{key="http.tls_certificate"}', values: 1209700x20}
    alert_rule_test:
      - {alertname: WindroseCertificateExpiring, eval_time: 1m}
      - alertname: WindroseCertificateExpiring
        eval_time: 5m
        exp_alerts:
          - exp_labels: {key: http.tls_certificate, severity: warning}
            exp_annotations: {summary: "The certificate in http.tls_certificate ends within 14 days."}
  - interval: 1m
    input_series:
      - {series: 'windrose_config_last_reload_successful', values: 1 1 0x20}
    alert_rule_test:
      - {alertname: WindroseReloadFailed, eval_time: 1m}
      - alertname: WindroseReloadFailed
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The last reload failed."}
  - interval: 1m
    input_series:
      - {series: 'windrose_config_restart_needed', values: 0 0 1x20}
    alert_rule_test:
      - {alertname: WindroseRestartNeeded, eval_time: 1m}
      - alertname: WindroseRestartNeeded
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations: {summary: "A changed setting waits for a restart."}
  - interval: 1m
    input_series:
      - {series: 'windrose_loop_breaks_total{adapter="bot"}', values: 0 0 1x20}
    alert_rule_test:
      - {alertname: WindroseLoopBroken, eval_time: 1m}
      - alertname: WindroseLoopBroken
        eval_time: 5m
        exp_alerts:
          - exp_labels: {adapter: bot, severity: warning}
            exp_annotations: {summary: "A loop through bot was broken."}
  - interval: 1m
    input_series:
      - {series: 'windrose_deliveries_total{adapter="bot",outcome="expired"}', values: 0 0 1x20}
    alert_rule_test:
      - {alertname: WindroseDeliveriesExpired, eval_time: 1m}
      - alertname: WindroseDeliveriesExpired
        eval_time: 5m
        exp_alerts:
          - exp_labels: {adapter: bot, outcome: expired, severity: warning}
            exp_annotations: {summary: "Events reached their ttl before bot could deliver them."}
  - interval: 1m
    input_series:
      - {series: 'windrose_gaps_total{adapter="bot"}', values: 0 0 1x20}
    alert_rule_test:
      - {alertname: WindroseMessagesMissed, eval_time: 1m}
      - alertname: WindroseMessagesMissed
        eval_time: 5m
        exp_alerts:
          - exp_labels: {adapter: bot, severity: warning}
            exp_annotations: {summary: "A peer of bot no longer had all that the gateway had missed."}
  - interval: 1m
    input_series:
      - {series: 'windrose_link_refusals_total{adapter="bot"}', values: 0 0 1x20}
    alert_rule_test:
      - {alertname: WindroseLinkInputRefused, eval_time: 1m}
      - alertname: WindroseLinkInputRefused
        eval_time: 5m
        exp_alerts:
          - exp_labels: {adapter: bot, severity: warning}
            exp_annotations: {summary: "Messages that came by a link of bot were refused."}
