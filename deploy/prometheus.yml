global:
  scrape_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: matinee
    static_configs:
      - targets: ["matinee:9090"]
