#!/bin/sh
# How supervise.sh reaches a job of the shell executor.
# shellcheck disable=SC2154 # $pid is the runner's

# Print a line as the job would. It fails if no stage is running.
print_in_job() {
  stage=$(grep -lsE "\) [^ZX] $pid [^)]*$" /proc/[0-9]*/stat | head -n 1)
  [ -n "$stage" ] && printf '\n%s\n' "$1" >>"${stage%/*}/fd/2"
}

job_token() { cat "$HOSTLER_JOB_TOKEN_FILE"; }
