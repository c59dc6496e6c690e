# Scrapes a `tracer attach` on this host, at its default address:
#
#   prometheus --config.file=deploy/prometheus/prometheus.yml
#
# /metrics needs no token. Give `--listen 127.0.0.1:9747` to make the tracer fail, rather than move
# to a free port, when that one is taken.
scrape_configs:
  - job_name: tracer
    scrape_interval: 15s
    static_configs:
      - targets: ["127.0.0.1:9747"]
