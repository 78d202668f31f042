apiVersion: 1
providers:
  - name: Jev
    options: { path: /etc/grafana/dashboards }
