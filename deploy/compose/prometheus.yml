global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: afterward
    # DNS discovery finds every replica of a scaled service.
    dns_sd_configs:
      - { names: [gateway, features, scoring, alerting, worklist], type: A, port: 8750 }
    relabel_configs:
      - { source_labels: [__meta_dns_name], target_label: component }
