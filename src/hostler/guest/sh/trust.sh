#!/bin/sh
# Most programs take one file of certificates, so the pool's are added to the system's.
# shellcheck disable=SC2154

bundle_certificates() {
  for system in ssl/certs/ca-certificates.crt pki/tls/certs/ca-bundle.crt ssl/cert.pem ''; do
    [ ! -s "/etc/$system" ] || break
  done
  { [ -z "$system" ] || { cat "/etc/$system" && echo; }; cat "$state/ca.pem"; } >"$1"
  chmod 644 "$1"
}
