# For a Prometheus inside the cluster, whose service account may list and watch pods in `tracer`.
# Debian's build lacks Kubernetes discovery: use the official one.
rule_files: [alerts.yml]

scrape_configs:
  - job_name: tracer
    scrape_interval: 15s
    # Mount a copy of the secret `tracer-token` here. Without these two lines scrapes work too, but
    # lines and the names of the jobs' own code read `(hidden)`.
    authorization:
      credentials_file: /etc/prometheus/secrets/tracer-token/token
    kubernetes_sd_configs:
      - role: pod
        namespaces:
          names: [tracer]
    relabel_configs:
      - source_labels:
          - __meta_kubernetes_pod_label_app_kubernetes_io_name
          - __meta_kubernetes_pod_container_port_name
        regex: tracer;http
        action: keep
      # A node's name outlives its pod's address.
      - source_labels: [__meta_kubernetes_pod_node_name]
        target_label: instance
