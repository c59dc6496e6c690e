# docs/guide/deploy.md has the steps. Set the image here, and the rules in config.toml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tracer
resources:
  - namespace.yaml
  - daemonset.yaml
  - network-policy.yaml
# The name gets a hash of the content, so a changed config restarts the pods.
configMapGenerator:
  - name: tracer
    files: [config.toml]
images:
  - name: tracer
    newName: registry.example.com/tracer
    newTag: latest
components:
#  - pod-monitor  # for the Prometheus Operator
#  - upload       # copies recordings to a bucket
