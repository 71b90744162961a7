#!/bin/sh
# Makes the runner's token useless once it has a job, which could read it and ask for others.
# GitLab replaces the token with one that nobody keeps. The job goes on with a token of its own.
# shellcheck disable=SC2154 # `launch.py` sets $url

cd "${0%/*}" && [ ! -e revoked ] || exit 0
token=$(sed -n 's/^token = "\(.*\)"$/\1/p' config.toml)
printf '{"token":"%s"}' "$token" |
  curl -qsS -m 10 --retry 4 --retry-connrefused -o /dev/null -H Content-Type:application/json \
    --data-binary @- "$url/api/v4/runners/reset_authentication_token" >>"$HOSTLER_LOG" 2>&1
true >revoked
