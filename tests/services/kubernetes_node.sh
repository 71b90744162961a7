#!/bin/sh
# kubernetes_node.sh BIN CGROUP...: run a node from the files in this directory. kubernetes_node.py starts it in
# namespaces of its own, as their first process.
set -eu
bin=$1
shift
for dir in /run /var/log /var/lib; do mount -t tmpfs none $dir; done
# The node sees only its own cgroups. Each argument is a hierarchy's mount point, a colon and a group.
for pair; do mount --bind "${pair#*:}" "${pair%%:*}"; done
# The kubelet would change these on the host, so it gets private copies that hold its values.
for pair in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    echo "${pair#*=}" >"/run/${pair##*/}"
    mount --bind "/run/${pair##*/}" "/proc/sys/${pair%=*}"
done
mount --make-rshared /

containerd --config containerd.toml &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.05; done
tar -C images -ch . | ctr --namespace k8s.io images import -
"$bin/kubelet" --config kubelet.json --kubeconfig kubeconfig --hostname-override node
