# A traced service that logs to its node, for the agent of daemonset.yaml. It needs no secret.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: payments
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: payments}
  template:
    metadata:
      labels: {app.kubernetes.io/name: payments}
    spec:
      securityContext:
        supplementalGroups: [4318]
      containers:
        - name: payments
          image: registry.example.com/payments:1.0.0
          env:
            - {name: OTEL_SERVICE_NAME, value: payments}
            - {name: SPANWIRE_LOG_DIR, value: /spans}
            - name: NODE
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - {name: OTEL_RESOURCE_ATTRIBUTES, value: "k8s.node.name=$(NODE)"}
          volumeMounts:
            - {name: spans, mountPath: /spans}
      volumes:
        - name: spans
          hostPath: {path: /var/log/spanwire, type: DirectoryOrCreate}
