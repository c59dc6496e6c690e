apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: tracer
  labels:
    app.kubernetes.io/name: tracer
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: tracer
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tracer
    spec:
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
        kubernetes.io/arch: amd64
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
      containers:
        - name: tracer
          image: tracer
          # Recordings should name the node, not this pod. Only the pod's own host name changes.
          command: [sh, -c, 'hostname "$NODE_NAME"; exec tracer daemon']
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          securityContext:
            # A list of capabilities would leave it under AppArmor or SELinux, which forbid reading
            # other containers, and in a cgroup namespace, where `cgroup` rules match nothing.
            # The daemon itself drops all but the capabilities that it needs.
            privileged: true
            readOnlyRootFilesystem: true
          ports:
            - { name: http, containerPort: 9747 }
          # The first start on a kernel compiles the BPF programs.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 36
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 30
            timeoutSeconds: 10
          # No CPU limit: a throttled supervisor could not take probes out in time.
          resources:
            requests: { cpu: 100m, memory: 512Mi }
            limits: { memory: 2Gi }
          volumeMounts:
            - { name: config, mountPath: /etc/tracer, readOnly: true }
            - { name: token, mountPath: /etc/tracer-token, readOnly: true }
            - { name: state, mountPath: /var/lib/tracer }
            - { name: cache, mountPath: /var/cache/tracer }
            - { name: run, mountPath: /run/tracer }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: config
          configMap: { name: tracer }
        - name: token
          secret: { secretName: tracer-token, defaultMode: 256 } # 0400
        - name: state
          hostPath: { path: /var/lib/tracer, type: DirectoryOrCreate }
        # Not an emptyDir: anyone may write to one, and the daemon would not trust it.
        - name: cache
          hostPath: { path: /var/cache/tracer, type: DirectoryOrCreate }
        - name: run
          hostPath: { path: /run/tracer, type: DirectoryOrCreate }
        - name: tmp
          emptyDir: { sizeLimit: 1Gi }
