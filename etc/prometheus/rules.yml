# The labels `cluster` and `action` say where an alert goes. `count` and `policy` may join them.
groups:
  - name: autoscaler
    rules:
      - alert: WebBusy
        expr: avg(node_load1{job="web"}) > 4
        for: 2m
        labels: {cluster: web, action: scale_out}
        annotations:
          summary: The load is {{ $value }}
          value: "{{ $value }}"
      - alert: WebIdle
        expr: avg(node_load1{job="web"}) < 0.5
        for: 15m
        labels: {cluster: web, action: scale_in}
        annotations:
          summary: The load is {{ $value }}
          value: "{{ $value }}"
