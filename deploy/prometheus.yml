# Make the token with `linguine token create --metrics > linguine.token`. Paths are relative to this file.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: linguine
    # Add `scheme: https` if the server has a certificate.
    authorization:
      credentials_file: linguine.token
    static_configs:
      # The admin address of each node, not a load balancer.
      - targets: ["127.0.0.1:8081"]
