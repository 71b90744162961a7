{{- define "hostler.metadata" -}}
name: {{ .Release.Name | quote }}
namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{- define "hostler.selector" -}}
app.kubernetes.io/name: {{ .Release.Name | quote }}
{{- end }}

{{- define "hostler.subjects" -}}
subjects:
  - kind: ServiceAccount
    {{- include "hostler.metadata" . | nindent 4 }}
{{- end }}

{{- define "hostler.hasCache" -}}
{{- regexFind "(?m)^\\s*\\[\\s*caches\\b" (.Values.config | default "") -}}
{{- end }}

{{- define "hostler.toml" -}}
{{- $service := printf "https://%s.%s.svc:8470" .Release.Name .Release.Namespace -}}
[server]
listen = "0.0.0.0:8470"
url = {{ .Values.server.url | default $service | quote }}
{{- if eq .Values.state.kind "sqlite" }}
state = "/var/lib/hostler/hostler.db"
{{- else }}
state = "file:/etc/hostler-secrets/state-url"
state_key = "file:/etc/hostler-secrets/state-key"
data_dir = "/var/lib/hostler"
{{- end }}
{{ .Values.server.config }}
{{ required "set `config` to your hostler.toml, less its [server] table" .Values.config }}
{{- if regexMatch "(?m)^\\s*\\[\\s*server\\s*\\]" .Values.config }}
{{- fail "`config` has a [server] table, which the chart writes; put further keys in `server.config`" }}
{{- end }}
{{- end }}
