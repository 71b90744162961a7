#!/bin/sh
# The runner's health check, which it runs before each fetch. No answer is then on its way, so
# this is the one moment at which the runner can be stopped without losing a job.
cd "${0%/*}" || exit 0
if [ ! -e stop ]; then
  # Before 1.27, Gitea stops looking for a runner that lost a job to another, until it restarts.
  if [ ! -e fetching ] || [ "$(date +%s)" -ge "$(cat restart_until)" ]; then
    true >fetching
    exit 0
  fi
  true >again
fi
kill "$PPID"
exit 1
