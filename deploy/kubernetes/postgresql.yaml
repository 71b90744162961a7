# Two replicas on your PostgreSQL, of which one leads. Set the forge and the image.
apiVersion: v1
kind: ConfigMap
metadata:
  name: hostler
  namespace: hostler
data:
  hostler.toml: |
    [server]
    listen = "0.0.0.0:8470"
    url = "https://hostler.hostler.svc:8470"
    state = "file:/etc/hostler-secrets/state-url"
    state_key = "file:/etc/hostler-secrets/state-key"
    data_dir = "/var/lib/hostler"

    [forges.main]
    kind = "gitea"
    url = "https://git.example.org"
    scope = "org:acme"
    token = "file:/etc/hostler-secrets/forge-token"

    [providers.cluster]
    kind = "kubernetes"
    namespace = "hostler-machines"
    size = "small"
    sizes.small = { cpu = 2, memory = "4Gi" }

    [pools.small]
    labels = ["ubuntu-latest"]
    forges = ["main"]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hostler
  namespace: hostler
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: hostler
  template:
    metadata:
      labels:
        app.kubernetes.io/name: hostler
    spec:
      serviceAccountName: hostler
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 8470
        runAsGroup: 8470
        fsGroup: 8470
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: hostler
      containers:
        - name: hostler
          image: registry.example.org/hostler:0.1.0
          args: [run, -c, /etc/hostler/hostler.toml, --json]
          ports:
            - {name: http, containerPort: 8470}
          # Not /healthz: machines must still get through while the state cannot be written.
          readinessProbe:
            tcpSocket: {port: http}
            periodSeconds: 2
            failureThreshold: 5
          livenessProbe:
            tcpSocket: {port: http}
            initialDelaySeconds: 30
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/hostler, readOnly: true}
            - {name: secrets, mountPath: /etc/hostler-secrets, readOnly: true}
            - {name: state, mountPath: /var/lib/hostler}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: hostler}}
        - {name: secrets, secret: {secretName: hostler}}
        - {name: state, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: hostler
  namespace: hostler
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: hostler
