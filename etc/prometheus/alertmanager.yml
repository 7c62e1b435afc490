route:
  receiver: people
  routes:
    - receiver: autoscaler
      matchers: ['cluster != ""', 'action =~ "scale_out|scale_in"']
      group_by: [cluster, action]
      group_wait: 0s
      # With the defaults, an alert that keeps firing would scale once in four hours.
      group_interval: 30s
      repeat_interval: 1m

receivers:
  # Stands for the receivers that you already have.
  - name: people
  - name: autoscaler
    webhook_configs:
      - url: http://127.0.0.1:8788/v1/alarms
        # A resolved notice scales nothing, but withdraws an alarm that is still queued.
        send_resolved: true
        http_config:
          # The file holds a sender's token, or [api] token.
          authorization: {credentials_file: /etc/prometheus/autoscaler-token}
