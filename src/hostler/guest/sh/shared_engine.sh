#!/bin/sh
# Puts relay.js between jobs and an engine that others use too. It follows docker.sh.
# shellcheck disable=SC2154,SC2016

# start_relay PROGRAM MACHINE_ID SLOTS. One more socket is for the pool's own scripts.
start_relay() {
  has node || fail 'this machine lacks node, with which docker = "host" marks what jobs make'
  sockets=$machine/docker
  # A socket's path may have only about 100 bytes.
  [ "${#sockets}" -lt 96 ] || sockets=$(mktemp -d /tmp/hostler-docker.XXXXXX)
  mkdir -p "$sockets" && chmod 700 "$sockets" || exit 1
  [ ! -s "$state/owner" ] || chown "$user" "$sockets"
  printf %s "$1" >"$state/relay.js"
  setsid node "$state/relay.js" serve "$2" "$(($3 + 1))" "$sockets" \
    </dev/null >"$state/relay.log" 2>&1 &
  until [ -S "$sockets/$3" ]; do
    kill -0 $! 2>/dev/null || fail "cannot relay to Docker: $(cat "$state/relay.log")"
    sleep 0.1 2>/dev/null || sleep 1
  done
  for_tasks DOCKER_HOST "unix://$sockets/"
  echo 'DOCKER_HOST=$DOCKER_HOST${HOSTLER_SLOT:-'"$3}" >>"$state/profile"
  echo "'$(command -v node)'"' "${0%/tasks/*}/relay.js" sweep '"$2"' "$slot"' >"$state/after"
}
