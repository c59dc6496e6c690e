# Scrapes a `tracer daemon` or `tracer attach` on this host, at the default address.
# docs/reference/metrics.md has the command.
#
# /metrics needs no token unless configured to. Give `attach` `--listen 127.0.0.1:9747` to make it
# fail, rather than move to a free port, when that one is taken.
rule_files: [alerts.yml]

scrape_configs:
  - job_name: tracer
    scrape_interval: 15s
    static_configs:
      - targets: ["127.0.0.1:9747"]
