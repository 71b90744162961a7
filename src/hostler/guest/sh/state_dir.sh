#!/bin/sh
# The start of every boot script: find the guest's directory. `boot.py` sets $name and $halt.
# shellcheck disable=SC2154,SC2034 # variables are shared with the other parts

give_up() {
  printf 'hostler: %s\n' "$1"
  eval "$halt"
  exit 1
}

for dir in "${HOSTLER_DIR:-/var/lib/$name}" "${HOME:-/var/tmp}/.$name" "/tmp/$name" ''; do
  [ -n "$dir" ] || give_up "no directory can be written"
  # shellcheck disable=SC3067 # every shell that we run on has -O
  mkdir -p "$dir/state" 2>/dev/null && [ -O "$dir/state" ] && chmod 700 "$dir/state" && break
  [ -z "$HOSTLER_DIR" ] || give_up "cannot write to $dir"
done
state=$(cd "$dir/state" && pwd)
