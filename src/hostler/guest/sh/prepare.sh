#!/bin/sh
# Helpers for the bootstrap script, which runs as the task $state/tasks/p. A recipe that is run by
# hand has no $state.
# shellcheck disable=SC2154

hostler_warn() { echo "hostler: warning: $*" | tee -a ${state:+"$state/tasks/p/warnings"}; }

# Say which of the steps in protocol.py begins. Only one that lasts is worth a call to hostler.
at_step() {
  [ -s "$state/identity" ] || { echo "hostler: step: $1" && return; }
  echo "$1" >"$state/tasks/p/step"
  (
    sleep 1 && read -r now <"$state/tasks/p/step" && [ "$now" = "$1" ] &&
      [ ! -s "$state/tasks/p/exit" ] && sh "$state/guest.sh" notify &
  ) >/dev/null 2>&1
}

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
  at_step "$1"
  shift 2
  # shellcheck source=/dev/null
  (export HOSTLER_USER="${user:-$(id -un)}" && . "$state/profile" && exec "$@") </dev/null
  code=$?
  rm -f "$script"
  [ "$code" = 0 ] || { echo "hostler: $script exited with code $code"; exit "$code"; }
}

# The guest's user may be one with sudo, as on GARM. These files must stay that user's.
recipe_as_root() {
  true >>"$state/tasks/p/warnings" && true >>"$state/tasks/p/step"
  if is_root; then sh "$state/recipe" "$state"; else sudo -nE sh "$state/recipe" "$state"; fi </dev/null
}
