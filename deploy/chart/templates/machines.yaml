{{- range .Values.machines.namespaces }}
{{- if eq .name $.Release.Namespace }}
{{- fail (printf "machines.namespaces has %s, where a job could reach hostler's Secrets; install the chart in another namespace" .name) }}
{{- end }}
{{- $metadata := toJson (dict "name" $.Release.Name "namespace" .name) }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ .name | quote }}
  labels:
    pod-security.kubernetes.io/enforce: {{ .podSecurity }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ $metadata }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ $metadata }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $.Release.Name | quote }}
{{ include "hostler.subjects" $ }}
---
# Refuses every eviction of a running machine, so that a node's drain waits for jobs. For pods that
# have no controller, only a whole number in minAvailable works.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{ $metadata }}
spec:
  minAvailable: 1000000
  selector:
    matchExpressions:
      - {key: hostler.machine, operator: Exists}
{{- with $.Values.machines.networkPolicy }}
{{- if .enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{ $metadata }}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ $.Release.Namespace | quote }}}
      ports: [{port: 8470}{{ if include "hostler.hasCache" $ }}, {port: 8471}{{ end }}]
    - to:
        - ipBlock: {cidr: 0.0.0.0/0, except: {{ toJson .exceptIPv4 }}}
        - ipBlock: {cidr: "2000::/3", except: {{ toJson .exceptIPv6 }}}
    {{- range .egress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
{{- end }}
{{- end }}
