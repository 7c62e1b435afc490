# Scrapes the node exporter on each active node of the cluster `web`, as nodes come and go.
# docs/how-to/monitor.md explains the parts.
scrape_configs:
  - job_name: web
    http_sd_configs:
      - url: http://127.0.0.1:8788/v1/targets?cluster=web&port=9100
        refresh_interval: 30s
        # The file holds a viewer's token. [api] token does not open this route.
        authorization: {type: Bearer, credentials_file: /etc/prometheus/autoscaler-viewer-token}
    relabel_configs:
      - {source_labels: [__meta_autoscaler_host], target_label: host}
