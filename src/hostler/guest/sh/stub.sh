#!/bin/sh
# Fetches the guest that calls home. It follows place.sh. A machine keeps the guest that it got.
# shellcheck disable=SC2154

download() {
  if command -v curl >/dev/null; then
    curl -qfsS --connect-timeout 5 -m 30 "$url/guest.sh"
  else
    timeout 30 wget -q -O - "$url/guest.sh"
  fi
}

if ! command -v curl >/dev/null; then
  # busybox wget does not check certificates.
  case $url in https:*) give_up "this machine needs curl to reach $url" ;; esac
  command -v wget >/dev/null || give_up "this machine has neither curl nor wget"
fi
trap 'exit 143' TERM INT
tries=0 began=$(date +%s)
until [ "$(tail -n 1 "$state/guest.sh" 2>/dev/null)" = '"$@" #hostler' ]; do
  if [ "$tries" -gt 0 ]; then
    # The count of tries guards against a clock that is set while the machine boots.
    [ "$((tries * 35))" -lt "$patience" ] || [ "$(($(date +%s) - began))" -lt "$patience" ] ||
      give_up "halting: no answer from $url"
    sleep "$((tries < 4 ? tries : 4))"
  fi
  tries=$((tries + 1))
  download >"$state/guest.sh" </dev/null
done
