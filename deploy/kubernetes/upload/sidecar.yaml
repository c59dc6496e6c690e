apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: tracer
spec:
  template:
    spec:
      containers:
        - name: tracer # stays first, where kubectl looks
        - name: upload
          image: tracer
          args:
            - upload
            - --watch
            - --state=/spool/upload
            - /var/lib/tracer
            - $(BUCKET_URL)
          envFrom:
            - secretRef: { name: tracer-upload }
          securityContext:
            # The image's `tracer`, whose group may read the recordings.
            runAsUser: 9747
            runAsGroup: 9747
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          resources:
            requests: { cpu: 20m, memory: 192Mi }
            limits: { memory: 1Gi }
          volumeMounts:
            - { name: state, mountPath: /var/lib/tracer, readOnly: true }
            - { name: spool, mountPath: /spool }
      volumes:
        - name: spool
          emptyDir: { sizeLimit: 3Gi }
