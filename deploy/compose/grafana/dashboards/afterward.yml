apiVersion: 1
providers:
  - { name: afterward, type: file, options: { path: /etc/grafana/dashboards } }
