# hostler.toml, less its [server] table. Name secrets as "file:/etc/hostler-secrets/ENTRY".
config: ""
# Further files beside hostler.toml, by name: a pod template, or a CA bundle.
files: {}
# The Secret, made by you, whose entries are the files in /etc/hostler-secrets.
secretName: hostler

image:
  # An image that you have built from deploy/Dockerfile.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

state:
  # sqlite: one replica, with a volume.
  # postgresql: several replicas. The Secret needs the entries state-url and state-key.
  kind: sqlite
  size: 5Gi
  # Default: the cluster's.
  storageClass: ""

server:
  # false: only the account and the machines' namespaces, for a hostler outside the cluster.
  enabled: true
  # How machines reach hostler. Default: the Service.
  url: ""
  # Further lines of the [server] table.
  config: ""
  # Default: 1 for sqlite, and 2 for postgresql.
  replicas: 0
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}
  env: []
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

service:
  type: ClusterIP
  annotations: {}

serviceAccount:
  # For a cloud's workload identity.
  annotations: {}

machines:
  # The chart makes these. Put nothing else there: whoever can create pods in a namespace can read
  # its Secrets through them. Pools with docker = "private" need one that is `privileged`.
  namespaces:
    - {name: hostler-machines, podSecurity: baseline}
  # Let hostler list nodes, so that idle machines leave a node that is being drained.
  followCordons: true
  networkPolicy:
    # Nothing reaches a machine, and a machine reaches only DNS, hostler and public addresses.
    enabled: true
    # Further rules. A forge or a proxy at a private address needs one like this:
    # - {to: [{ipBlock: {cidr: 10.1.2.3/32}}], ports: [{port: 443}]}
    egress: []
    # Ranges that are not public. Add the cluster's own, if pods have public addresses.
    exceptIPv4: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
    exceptIPv6: []
