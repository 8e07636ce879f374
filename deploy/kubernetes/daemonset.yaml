# An agent on each node, for every pod that logs to the node's folder as daemonset-service.yaml does.
# It needs the secret `spanwire-token` and the config map `spanwire-ca`.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: spanwire-agent
  namespace: tracing
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: spanwire-agent}
  template:
    metadata:
      labels: {app.kubernetes.io/name: spanwire-agent}
    spec:
      automountServiceAccountToken: false
      # A node that shuts down gracefully stops such pods after the others.
      priorityClassName: system-node-critical
      tolerations:
        - operator: Exists
      securityContext:
        supplementalGroups: [4318]
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # Kubernetes makes a node's folders for root alone, and `fsGroup` does not apply to them.
        - name: share-folders
          image: registry.example.com/spanwire:0.1.0
          command: [sh, -ec, "chgrp 4318 /spans /state; chmod 2770 /spans /state"]
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: spans, mountPath: /spans}
            - {name: state, mountPath: /state}
      containers:
        - name: agent
          image: registry.example.com/spanwire:0.1.0
          args: ["agent", "--to=https://traces.tracing.svc:4318", "--logs=/spans", "--state=/state"]
          env:
            - name: SPANWIRE_TOKEN
              valueFrom:
                secretKeyRef: {name: spanwire-token, key: token}
            - {name: OTEL_EXPORTER_OTLP_CERTIFICATE, value: /ca/ca.crt}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: spans, mountPath: /spans, readOnly: true}
            - {name: state, mountPath: /state}
            - {name: spanwire-ca, mountPath: /ca, readOnly: true}
      volumes:
        - name: spans
          hostPath: {path: /var/log/spanwire, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: /var/lib/spanwire-agent, type: DirectoryOrCreate}
        - name: spanwire-ca
          configMap: {name: spanwire-ca}
