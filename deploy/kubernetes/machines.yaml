# A namespace for machines, and all that hostler may do in it. Put nothing else there: whoever can
# create pods in a namespace can read its Secrets through them.
apiVersion: v1
kind: Namespace
metadata:
  name: hostler-machines
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hostler
  namespace: hostler-machines
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: hostler
  namespace: hostler-machines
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
metadata:
  name: hostler
  namespace: hostler-machines
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: hostler
subjects:
  - kind: ServiceAccount
    name: hostler
    namespace: hostler-machines
---
# Refuses every eviction of a running machine, so `kubectl drain` waits for jobs. For pods that
# have no controller, only a whole number in minAvailable works.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: hostler
  namespace: hostler-machines
spec:
  minAvailable: 1000000
  selector:
    matchExpressions:
      - {key: hostler.machine, operator: Exists}
