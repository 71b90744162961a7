#!/bin/sh
# Makes the runner's token useless once it has a job, which could read it and ask for others.
# GitLab replaces the token with one that nobody keeps. The job goes on with a token of its own.
# shellcheck disable=SC2154 # `launch.py` sets $url

cd "${0%/*}" || exit
[ ! -e revoked ] || exit 0
token=$(sed -n 's/^token = "\(.*\)"$/\1/p' config.toml)
answer=$(printf '{"token":"%s"}' "$token" |
  curl -qsS -m 10 --retry 6 --retry-connrefused -w ' %{http_code}' --data-binary @- \
    -H Content-Type:application/json "$url/api/v4/runners/reset_authentication_token")
# A refusal in GitLab's own words means that another call has replaced it already.
case $answer in
*' 201' | *'"message"'*'"403 Forbidden'*' 403') true >revoked ;;
*)
  echo "hostler: GitLab did not revoke the token of this job's runner (status ${answer##* })." >&2
  exit 1
  ;;
esac
