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
  shown=0
  while news='' && running; do interruptibly sleep 5 && show_news 2>/dev/null; done
  read -r code <"$t/exit"
  cat "$t/output" 2>/dev/null
  [ "$id$code" != p0 ] || return 0
  [ "$code" != 0 ] || [ -e "$t/job" ] || say "the runner had no job"
  say "the $what exited with code $code"
  rm -f "$state/job"
  halt_machine "${code:-1}"
}

# If the machine dies, the console is all that is left. A serial one is slow, so it gets little.
show_news() {
  lines=$(wc -l <"$t/1") && [ "$lines" -gt "$shown" ] || return 0
  sed -n "$((shown + 1)),$((lines))p" "$t/1" | strike | tail -c 4096
  shown=$lines
}

serve() {
  take_charge
  # shellcheck source=/dev/null
  . "$state/job"
}

# The machine halts after its one task, whatever is left of that.
leaving=1
