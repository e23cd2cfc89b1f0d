# Copy these two parts into your own prometheus.yml.
rule_files:
  - windrose.rules.yml

scrape_configs:
  - job_name: windrose
    scrape_interval: 15s
    static_configs:
      # Each gateway's metrics.listen.
      - targets: ["127.0.0.1:9464"]
