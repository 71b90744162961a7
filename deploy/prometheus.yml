# HostlerJobStalled fires within 30 s of a stall only if hostler is scraped every 10 s or oftener.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: hostler
    scrape_interval: 5s
    # From another host, with the output of `hostler certificate` in hostler.pem:
    # scheme: https
    # tls_config: { ca_file: /etc/prometheus/hostler.pem, server_name: hostler }
    # authorization: { credentials_file: /etc/prometheus/hostler.token }
    static_configs:
      - targets: ["127.0.0.1:8470"]
