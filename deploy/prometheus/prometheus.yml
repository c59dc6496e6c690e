# Scrapes a `tracer daemon` or `tracer attach` on this host, at the default address.
# docs/reference/metrics.md has the command.
#
# Give `attach` `--listen 127.0.0.1:9747` to make it fail, rather than move to a free port, when that
# one is taken.
rule_files: [alerts.yml]

scrape_configs:
  - job_name: tracer
    scrape_interval: 15s
    # Without a token, lines and the names of your own code read `(hidden)`. To see them, put a copy
    # of the tracer's `metrics_token_file` here, readable by Prometheus alone, and uncomment:
    # authorization:
    #   credentials_file: /etc/prometheus/tracer-token
    static_configs:
      - targets: ["127.0.0.1:9747"]
