#!/bin/sh
# The guest that boots with its one job. It follows tasks.sh.
# shellcheck disable=SC2154,SC2034 # variables are shared with tasks.sh

# run WHAT, then the arguments of `start`. After a reboot it only tells how the task ended.
run() {
  what=$1
  shift
  start "$@"
  sync "$state/tasks" 2>/dev/null
  load "$1"
  while news='' && running; do interruptibly sleep 5; done
  read -r code <"$t/exit"
  [ "$id$code" != p0 ] || return 0
  cat "$t/output" 2>/dev/null
  say "the $what exited with code $code"
  rm -f "$state/job"
  halt_machine "${code:-1}"
}

serve() {
  take_charge
  # shellcheck source=/dev/null
  . "$state/job"
}

# The machine halts after its one task, whatever is left of that.
leaving=1
