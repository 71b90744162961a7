#!/bin/sh
# hostler_fetch URL SHA256 FILE: put before each script that names it. The digest is the proof, so
# a wget that checks no certificate will do.
hostler_fetch() (
  for pause in 0 1 3; do
    sleep "$pause"
    if command -v curl >/dev/null; then
      curl -fsSL --connect-timeout 20 --speed-limit 1000 --speed-time 60 -o "$3.part" "$1"
    else
      timeout 900 wget -q -O "$3.part" "$1"
    fi || continue
    digest=$(sha256sum <"$3.part")
    [ "${digest%% *}" != "$(echo "$2" | tr A-F a-f)" ] || exec mv "$3.part" "$3"
    echo "hostler: $3 has the SHA-256 ${digest%% *}, not $2" >&2
    break
  done
  rm -f "$3.part"
  echo "hostler: could not fetch $3" >&2
  exit 1
)
