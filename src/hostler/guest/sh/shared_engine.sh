#!/bin/sh
# Puts the relay between jobs and an engine that others use too.
# shellcheck disable=SC2154,SC2016

# start_relay MODE MACHINE_ID SLOTS. One more socket is for the pool's own scripts.
start_relay() {
  # GitHub's runner image has Node only among the runner's files.
  for node in /home/runner/externals/node[0-9][0-9]/bin/node; do :; done
  node=$(command -v node || command -v "$node") ||
    fail "this machine lacks node, which docker = \"$1\" needs"
  sockets=$machine/docker
  # A socket's path may have only about 100 bytes.
  [ "${#sockets}" -lt 90 ] || sockets=$(mktemp -d /tmp/hostler-docker.XXXXXX)
  mkdir -p "$sockets" && chmod 700 "$sockets" || exit 1
  rm -f "$sockets"/[0-9]* # from before a reboot
  [ ! -s "$state/owner" ] || chown "$user" "$sockets"
  setsid "$node" "$state/relay/main.js" serve "$2" "$(($3 + 1))" "$sockets" "$1" \
    "$state/relay/usage" </dev/null >"$state/relay.log" 2>&1 &
  until [ -S "$sockets/$3" ]; do
    kill -0 $! 2>/dev/null || fail "cannot relay to Docker: $(cat "$state/relay.log")"
    sleep 0.05 2>/dev/null || sleep 1
  done
  for_tasks DOCKER_HOST "unix://$sockets/"
  echo 'DOCKER_HOST=$DOCKER_HOST${HOSTLER_SLOT:-'"$3}" >>"$state/profile"
  echo "'$node'"' "${0%/tasks/*}/relay/main.js" clean '"$2"' "$slot"' >"$state/after"
}
