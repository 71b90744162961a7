# What sqlite.yaml and postgresql.yaml share. It needs machines.yaml, and has a namespace of its
# own, so that no machine can read its Secret.
apiVersion: v1
kind: Namespace
metadata:
  name: hostler
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hostler
  namespace: hostler
---
# Its only permissions. It has none in its own namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hostler-in-cluster
  namespace: hostler-machines
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: hostler
subjects:
  - kind: ServiceAccount
    name: hostler
    namespace: hostler
---
apiVersion: v1
kind: Service
metadata:
  name: hostler
  namespace: hostler
spec:
  selector:
    app.kubernetes.io/name: hostler
  ports:
    - {name: http, port: 8470, targetPort: http}
