#!/bin/sh
# For apt, and whatever else reads only the system's certificates.
# shellcheck disable=SC2154

trust_everywhere() {
  is_root || return 0
  if has update-ca-certificates; then
    put /usr/local/share/ca-certificates/hostler.crt 644 <"$state/ca.pem" && update-ca-certificates
  elif has update-ca-trust; then
    put /etc/pki/ca-trust/source/anchors/hostler.crt 644 <"$state/ca.pem" && update-ca-trust
  fi >/dev/null 2>&1
  bundle_certificates "$HOSTLER_CA_BUNDLE"
}
