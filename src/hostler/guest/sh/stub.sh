#!/bin/sh
# Fetches the guest from hostler, once: a machine keeps the guest that it got. It follows state_dir.sh.
# shellcheck disable=SC2154

get() { curl -qfsS --connect-timeout 20 -m 30 "$@" "$url/guest.sh"; }

# With another key than the pinned one, a CA must vouch for it, as for a proxy or a `tls_cert`.
download() {
  command -v curl >/dev/null || { timeout 30 wget -q -O - "$url/guest.sh"; return; }
  rm -f "$state/vouched"
  get ${pinned_key:+-k --pinnedpubkey "$pinned_key"} 2>"$state/error"
  [ $? = 90 ] || { cat "$state/error" >&2; return; }
  true >"$state/vouched"
  get
  [ $? != 60 ] || echo "hostler: refusing $url: its certificate is not hostler's, and no trusted CA signed it" >&2
}

if ! command -v curl >/dev/null; then
  # busybox wget does not check certificates.
  case $url in https:*) give_up "this machine needs curl to reach $url; wget needs server.plain_http" ;; esac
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
[ ! -e "$state/vouched" ] || echo pinned_key= >>"$state/settings"
