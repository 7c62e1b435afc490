# The least that Prometheus needs to drive the cluster `web`. docs/reference/http.md explains the parts.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [rules.yml]
alerting:
  alertmanagers:
    - static_configs: [{targets: ["127.0.0.1:9093"]}]
scrape_configs:
  # The node exporters of the cluster's machines. discovery.yml finds them as they come and go.
  - job_name: web
    static_configs: [{targets: ["127.0.0.1:9100"]}]
