# Only for `follow_cordons = true`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hostler-machines-cordons
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hostler-machines-cordons
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: hostler-machines-cordons
subjects:
  - kind: ServiceAccount
    name: hostler
    namespace: hostler-machines
