#!/bin/sh
# Helpers for the bootstrap script. It follows users.sh, and runs as the task $state/tasks/p.
# shellcheck disable=SC2154

state=${HOSTLER_LOG%/tasks/*}
machine=${state%/*}
export HOSTLER_RUNNERS="${HOSTLER_RUNNERS:-$machine/runners}"
true >"$state/profile"

hostler_warn() { echo "hostler: warning: $*" | tee -a "$state/tasks/p/warnings"; }

# for_tasks NAME VALUE: add a variable to the environment of runners and commands.
for_tasks() {
  printf "export %s='%s'\n" "$1" "$(printf %s "$2" | sed "s/'/'\\\\''/g")" >>"$state/profile"
}

# Sets $lacking to those of its arguments that a task would not find.
look_for() {
  # shellcheck source=/dev/null
  lacking=$(. "$state/profile" && for tool; do has "$tool" || printf '%s ' "$tool"; done)
  [ -z "$lacking" ]
}

# run_script NAME TEXT COMMAND...: run one of the pool's scripts, with the pool's environment.
run_script() {
  printf '%s\n' "$2" >"$1" && chmod 700 "$1" || exit 1
  script=$1
  shift 2
  # shellcheck source=/dev/null
  (export HOSTLER_USER="${user:-$(id -un)}" && . "$state/profile" && exec "$@") </dev/null
  code=$?
  rm -f "$script"
  [ "$code" = 0 ] || { echo "hostler: $script exited with code $code"; exit "$code"; }
}
