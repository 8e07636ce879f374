# Collectors in front of two ClickHouse shards. They need the secrets `spanwire-token`,
# `spanwire-clickhouse` and `spanwire-tls`, as docs/operations.md says.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: spanwire-collector
  namespace: tracing
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: spanwire-collector}
  template:
    metadata:
      labels: {app.kubernetes.io/name: spanwire-collector}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: spanwire-collector}
      containers:
        - name: collector
          image: registry.example.com/spanwire:0.1.0
          args: ["serve", "--no-logs", "--listen=0.0.0.0:4318", "--clickhouse=$(SHARDS)", "--clickhouse-password-file=/secrets/password", "--token-file=/secrets/token", "--cert=/secrets/tls.crt", "--key=/secrets/tls.key"]
          env:
            # Each URL must lead to one server, never to a Service that balances over several.
            - name: SHARDS
              value: http://spanwire@clickhouse-0.clickhouse:8123,http://spanwire@clickhouse-1.clickhouse:8123
          ports:
            - {name: https, containerPort: 4318}
            - {name: otlp-grpc, containerPort: 4317}
          # /health fails while a shard is down, which no restart mends.
          readinessProbe:
            httpGet: {path: /health, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /, port: https, scheme: HTTPS}
            initialDelaySeconds: 30
            timeoutSeconds: 5
          # It goes on serving until the Service has stopped sending it new connections.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: secrets, mountPath: /secrets, readOnly: true}
      volumes:
        - name: secrets
          projected:
            defaultMode: 288 # 0440
            sources:
              - secret: {name: spanwire-token}
              - secret: {name: spanwire-clickhouse}
              - secret: {name: spanwire-tls}
---
apiVersion: v1
kind: Service
metadata:
  name: traces
  namespace: tracing
spec:
  selector: {app.kubernetes.io/name: spanwire-collector}
  ports:
    - {name: https, port: 4318, targetPort: https}
    - {name: otlp-grpc, port: 4317, targetPort: otlp-grpc}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: spanwire-collector
  namespace: tracing
spec:
  maxUnavailable: 1
  # While a shard is down no collector is ready, and that must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: spanwire-collector}
