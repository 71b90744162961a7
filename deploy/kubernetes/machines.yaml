# A namespace for machines, and all that hostler may do in it. Put nothing else there: whoever can
# create pods in a namespace can read its Secrets through them.
apiVersion: v1
kind: Namespace
metadata:
  name: hostler-machines
  labels:
    # docker = "private" needs `privileged`, and so a namespace of its own.
    pod-security.kubernetes.io/enforce: baseline
---
# hostler's account is elsewhere, so that no machine can run as it or read its Secrets.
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
    namespace: hostler
---
# To see cordons, so that idle machines leave a node that is being drained.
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
    namespace: hostler
---
# Nothing reaches a machine, and a machine reaches only DNS, hostler and public addresses.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: hostler
  namespace: hostler-machines
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    # A forge, a proxy or a hostler that has a private address needs a rule like this:
    # - to: [{ipBlock: {cidr: 10.1.2.3/32}}]
    #   ports: [{port: 443}]
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: hostler}
      ports: [{port: 8470}]
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
        - ipBlock: {cidr: "2000::/3"}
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
