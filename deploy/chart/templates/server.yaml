{{- if .Values.server.enabled }}
{{- $server := .Values.server }}
{{- $sqlite := eq .Values.state.kind "sqlite" }}
{{- $replicas := int ($server.replicas | default (ternary 1 2 $sqlite)) }}
{{- if and $sqlite (gt $replicas 1) }}
{{- fail "server.replicas: SQLite has no replicas; set state.kind to postgresql" }}
{{- end }}
{{- $files := merge (dict "hostler.toml" (include "hostler.toml" .)) .Values.files }}
{{- $repository := required "set image.repository to an image built from deploy/Dockerfile" .Values.image.repository }}
# Not a ConfigMap, since a proxy's URL or a pool's `env` may hold a password.
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}-config
  namespace: {{ .Release.Namespace | quote }}
data:
  {{- range $name, $text := $files }}
  {{ quote $name }}: {{ b64enc $text | quote }}
  {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "hostler.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{ include "hostler.selector" . }}
  ports:
    - {name: http, port: 8470, targetPort: http}
    {{- if include "hostler.hasCache" . }}
    - {name: cache, port: 8471}
    {{- end }}
---
# A StatefulSet starts no second pod before the first has gone.
apiVersion: apps/v1
kind: {{ ternary "StatefulSet" "Deployment" $sqlite }}
metadata:
  {{- include "hostler.metadata" . | nindent 2 }}
spec:
  replicas: {{ $replicas }}
  selector:
    matchLabels:
      {{ include "hostler.selector" . }}
  template:
    metadata:
      labels:
        {{- toYaml (merge (include "hostler.selector" . | fromYaml) $server.podLabels) | nindent 8 }}
      annotations:
        # A changed config restarts hostler. Running jobs go on.
        {{- toYaml (merge (dict "checksum/config" (toJson $files | sha256sum)) $server.podAnnotations) | nindent 8 }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      enableServiceLinks: false
      {{- range $key, $value := merge (pick $server "nodeSelector" "tolerations" "affinity" "priorityClassName") (dict "imagePullSecrets" .Values.image.pullSecrets) }}
      {{- with $value }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 8470
        runAsGroup: 8470
        fsGroup: 8470
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      {{- if gt $replicas 1 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{ include "hostler.selector" . }}
      {{- end }}
      containers:
        - name: hostler
          image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [run, -c, /etc/hostler/hostler.toml, --json]
          {{- with $server.env }}
          env: {{ toJson . }}
          {{- end }}
          ports:
            - {name: http, containerPort: 8470}
          # Not /healthz: machines must still get through while the state cannot be written.
          startupProbe:
            tcpSocket: {port: http}
            periodSeconds: 1
            failureThreshold: 600 # a migration may take minutes
          readinessProbe:
            tcpSocket: {port: http}
            periodSeconds: 2
            failureThreshold: 5
          livenessProbe:
            tcpSocket: {port: http}
          resources: {{ toJson $server.resources }}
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
        - {name: config, secret: {secretName: {{ .Release.Name }}-config}}
        - {name: secrets, secret: {secretName: {{ .Values.secretName | quote }}}}
        - {name: tmp, emptyDir: {}}
        {{- if not $sqlite }}
        - {name: state, emptyDir: {}}
        {{- end }}
  {{- if $sqlite }}
  serviceName: {{ .Release.Name | quote }}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.state.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.state.size }}}
  {{- end }}
{{- if gt $replicas 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "hostler.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{ include "hostler.selector" . }}
{{- end }}
{{- end }}
