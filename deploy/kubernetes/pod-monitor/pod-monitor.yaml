apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: tracer
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: tracer
  podMetricsEndpoints:
    - port: http
      interval: 15s
      # Without the token, lines and the names of the jobs' own code read `(hidden)`.
      authorization:
        credentials: { name: tracer-token, key: token }
      relabelings:
        - { sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance }
