global:
  scrape_interval: 15s # Up to 60s will do.
  evaluation_interval: 30s

rule_files:
  - recording-rules.yml
  - alert-rules.yml

scrape_configs:
  - job_name: telemetry # The alert rules expect this name.
    # Every series has a `node` of its own, which a target's label would rename to `exported_node`.
    honor_labels: true
    file_sd_configs:
      # Written by `telemetry fleet deploy --targets FILE`, and read again whenever it changes.
      - files: [targets.json]
    # For collectors with --tls-cert and --token-file:
    # scheme: https
    # tls_config: {ca_file: telemetry-ca.pem}
    # authorization: {credentials_file: telemetry-token}
