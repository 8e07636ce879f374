# A traced service with an agent of its own. Its namespace needs the secret `spanwire-token` and the
# config map `spanwire-ca`.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: checkout
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: checkout}
  template:
    metadata:
      labels: {app.kubernetes.io/name: checkout}
    spec:
      # The service's own shutdown, and then up to 25 seconds of the agent's.
      terminationGracePeriodSeconds: 60
      securityContext:
        # Both containers join this group, and the volumes' files take it.
        fsGroup: 4318
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: spanwire-agent
          # This makes it a sidecar, which starts before the service and stops after it.
          restartPolicy: Always
          image: registry.example.com/spanwire:0.1.0
          args: ["agent", "--to=https://traces.tracing.svc:4318", "--logs=/spans", "--state=/state"]
          env:
            - name: SPANWIRE_TOKEN
              valueFrom:
                secretKeyRef: {name: spanwire-token, key: token}
            - {name: OTEL_EXPORTER_OTLP_CERTIFICATE, value: /ca/ca.crt}
          resources:
            requests: {cpu: 20m, memory: 32Mi}
            limits: {memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: spans, mountPath: /spans, readOnly: true}
            - {name: agent-state, mountPath: /state}
            - {name: spanwire-ca, mountPath: /ca, readOnly: true}
      containers:
        - name: checkout
          image: registry.example.com/checkout:1.0.0
          env:
            - {name: OTEL_SERVICE_NAME, value: checkout}
            - {name: SPANWIRE_LOG_DIR, value: /spans}
            - {name: SPANWIRE_LOG_MAX, value: 256MiB}
          volumeMounts:
            - {name: spans, mountPath: /spans}
      volumes:
        # A pod is evicted past this limit, and logs can briefly be over their cap.
        - name: spans
          emptyDir: {sizeLimit: 512Mi}
        - name: agent-state
          emptyDir: {}
        - name: spanwire-ca
          configMap: {name: spanwire-ca}
