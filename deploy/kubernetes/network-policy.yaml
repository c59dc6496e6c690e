# The token crosses the network in the clear, and only Prometheus needs to reach the pods.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tracer
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: tracer
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - port: http
