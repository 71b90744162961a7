#!/bin/sh
# Starts an engine of the machine's own, unless the provider has put one beside it.
# shellcheck disable=SC2154

has_engine() { [ -n "$DOCKER_HOST" ] || has dockerd; }

engine_answers() {
  if has docker; then docker version >/dev/null 2>&1; return; fi
  socket=${DOCKER_HOST:-unix:///var/run/docker.sock}
  case $socket in unix://*) [ -S "${socket#unix://}" ] ;; esac
}

# These two set $verb to "restart" if they change the engine's settings.
set_daemon() { if put_json /etc/docker/daemon.json 644 "$1"; then verb=restart; fi; }

set_service() {
  if [ -d /run/systemd/system ] &&
    printf %s "$1" | put /etc/systemd/system/docker.service.d/hostler.conf 600; then
    systemctl daemon-reload
    verb=restart
  fi
}

# Docker assumes an MTU of 1500. On a network with less, large replies to containers never arrive.
fit_mtu() {
  device=$(awk '$2 $8 == "0000000000000000" { print $1; exit }' /proc/net/route)
  read -r mtu 2>/dev/null <"/sys/class/net/$device/mtu" && [ "$mtu" -lt 1500 ] || return 0
  # This covers TCP on every network, whoever makes it. Before Docker 24 no setting does.
  set -- FORWARD -t mangle -p tcp --tcp-flags SYN,RST SYN -j TCPMSS --set-mss "$((mtu - 40))"
  iptables -w -C "$@" 2>/dev/null || iptables -w -I "$@" ||
    hostler_warn "cannot fit containers' TCP to the MTU of $mtu, so their downloads may hang"
  # The image's own MTU stays if it is small enough. As a flag, it rules out the key.
  own=$(sed -n 's/.*"mtu" *: *\([0-9]*\).*/\1/p' /etc/docker/daemon.json 2>/dev/null)
  [ "${own:-1500}" -gt "$mtu" ] || return 0
  ! grep -rqs -e --mtu /etc/default/docker /etc/sysconfig/docker /etc/systemd/system/docker* || return 0
  [ ! -s /etc/docker/daemon.json ] || has jq || has node || return 0
  later=', "default-network-opts": {"bridge": {"com.docker.network.driver.mtu": "'$mtu'"} }'
  dockerd --help | grep -q default-network-opt || later=
  set_daemon "{\"mtu\": $mtu$later}"
}

start_engine() {
  [ -n "$verb" ] || ! engine_answers || return 0
  need_root "to start Docker"
  if [ -d /run/systemd/system ]; then
    # On a busy machine, its first try may time out waiting for containerd.
    systemctl "${verb:-start}" docker || { systemctl reset-failed docker && systemctl start docker; } ||
      fail "cannot start Docker: $(journalctl -u docker -n 15)"
  elif ! engine_answers; then
    setsid dockerd </dev/null >"$state/dockerd.log" 2>&1 &
    daemon=$!
  fi
}

# await_engine TRIES. An engine that was started here gets as long as it lives.
await_engine() {
  tries=$1
  until engine_answers; do
    if [ -n "$daemon" ]; then
      kill -0 "$daemon" 2>/dev/null || fail "Docker has exited: $(tail -n 15 "$state/dockerd.log")"
    elif [ "$((tries -= 1))" -lt 0 ]; then
      fail "no Docker engine answers at ${DOCKER_HOST:-/var/run/docker.sock}"
    fi
    sleep 1
  done
}

# For a container with no systemd. Under cgroup v2, controllers pass down only from an empty group.
prepare_container() {
  [ ! -d /run/systemd/system ] && is_root && ! engine_answers || return 0
  # These outlast a restart, and name some other process by now.
  [ ! -e "$state/dockerd.log" ] || rm -f /run/docker.pid /run/docker/containerd/containerd.pid
  top=/sys/fs/cgroup
  [ -f $top/cgroup.type ] && mkdir -p $top/init || return 0
  for _ in 1 2 3 4 5; do
    xargs -n 1 <$top/cgroup.procs >$top/init/cgroup.procs
    sed 's/[^ ][^ ]*/+&/g' $top/cgroup.controllers >$top/cgroup.subtree_control && return
  done
} 2>/dev/null
