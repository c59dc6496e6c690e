apiVersion: v1
kind: Namespace
metadata:
  name: tracer
  labels:
    pod-security.kubernetes.io/enforce: privileged
