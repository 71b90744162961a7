#!/bin/sh
# Runs in the docker:dind image: sidecar.sh CLIENT_DIR PLUGIN_DIR ENTRYPOINT_ARGUMENT...
# The kubelet expands a doubled dollar sign, and a variable's name in $( ), so neither is used.
set -e

# A job may be running these when the sidecar restarts, so each is replaced whole.
share() {
  mkdir -p "$2" && cp "$1" "$2/.new" && mv "$2/.new" "$2/${1##*/}"
}
share "$(command -v docker)" "$1"
for plugin in /usr/local/libexec/docker/cli-plugins/*; do
  [ ! -f "$plugin" ] || share "$plugin" "$2"
done
shift 2

# Docker assumes an MTU of 1500, and downloads in containers stall on a network with less.
device=$(awk '$2 == "00000000" { print $1; exit }' /proc/net/route)
mtu=$(cat "/sys/class/net/${device:-eth0}/mtu") || mtu=1500
# The engine refuses a setting that is both a flag and in its file.
settings="$* $(cat /etc/docker/daemon.json 2>/dev/null || true)"
if [ "$mtu" -lt 1500 ]; then
  case $settings in *--mtu* | *'"mtu"'*) ;; *) set -- "$@" "--mtu=$mtu" ;; esac
  # Runners make a network for each job, which the first flag does not reach.
  case $settings in
  *default-network-opt*) ;;
  *) set -- "$@" "--default-network-opt=bridge=com.docker.network.driver.mtu=$mtu" ;;
  esac
fi
exec dockerd-entrypoint.sh "$@"
