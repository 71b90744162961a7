#!/bin/sh
# Starts an engine of the machine's own, unless the provider has put one beside it.
# shellcheck disable=SC2154,SC2034

# start_engine DAEMON_JSON SYSTEMD_SETTINGS: either may be empty.
start_engine() {
  [ -z "$DOCKER_HOST" ] || return 0
  has dockerd || fail 'this machine lacks dockerd, which docker = "private" needs; try recipe = true'
  [ -z "$1$2$HOSTLER_CA_BUNDLE" ] && engine_answers && return
  need_root "to start Docker"
  verb=start
  [ -z "$1" ] || ! put_json /etc/docker/daemon.json 644 "$1" || verb=restart
  if [ -d /run/systemd/system ]; then
    if [ -n "$2" ] && printf %s "$2" | put /etc/systemd/system/docker.service.d/hostler.conf 600; then
      systemctl daemon-reload
      verb=restart
    fi
    # A running engine has read the system's certificates already.
    [ -z "$HOSTLER_CA_BUNDLE" ] || verb=restart
    systemctl "$verb" docker || fail "cannot start Docker: $(journalctl -u docker -n 15)"
  elif ! engine_answers; then
    nest_cgroups 2>/dev/null
    setsid dockerd </dev/null >"$state/dockerd.log" 2>&1 &
    daemon=$!
  fi
}

# In a container under cgroup v2, controllers can be passed down only from an empty group.
nest_cgroups() {
  top=/sys/fs/cgroup
  [ -f $top/cgroup.type ] && mkdir -p $top/init || return 0
  for _ in 1 2 3 4 5; do
    xargs -n 1 <$top/cgroup.procs >$top/init/cgroup.procs
    sed 's/[^ ][^ ]*/+&/g' $top/cgroup.controllers >$top/cgroup.subtree_control && return
  done
}
