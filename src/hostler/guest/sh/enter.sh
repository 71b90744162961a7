#!/bin/sh
# Sourced as a runner or command starts, if the bootstrap script left a profile. It puts that before
# the task's script, and hands the task's files to the pool's user.
# shellcheck disable=SC2154,SC2034

read -r slot <"$script"
slot=${slot##*=} owner='' own=$work/$id.own
case $slot in '' | *[!0-9]*) slot=0 ;; esac
# shellcheck source=/dev/null
[ ! -s "$state/owner" ] || . "$state/owner"
[ ! -s "$state/after" ] || { echo "slot=$slot" && cat "$state/after"; } >"$t/after"
mkdir -m 711 "$own" &&
  (umask 077 && { echo "HOSTLER_SLOT=$slot" && cat "$state/profile" "$script"; } >"$own/script") ||
  exit 126
script=$own/script
if [ -n "$owner" ]; then
  chown "$owner:$(id -g "$owner")" "$cwd" ${workspace:+"$workspace"} "$script" "$t"/[012] || exit 126
  # The guest's own directory is closed to that user.
  [ ! -f "$t/1" ] || { ln "$t/1" "$own/log" && export HOSTLER_LOG="$own/log"; }
fi
