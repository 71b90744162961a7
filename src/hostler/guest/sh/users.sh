#!/bin/sh
# Small helpers, and the jobs' user.
# shellcheck disable=SC2154 # $user, $sudo and $docker are set before it

has() { command -v "$1" >/dev/null; }
fail() { echo "hostler: $*" >&2; exit 1; }
is_root() { [ "$(id -u)" = 0 ]; }
need_root() { is_root || fail "it takes root $1, but this is user $(id -u)"; }

# put FILE MODE: write the input there. It fails if that changed nothing.
put() {
  text=$(cat)
  [ "$text" != "$(cat "$1" 2>/dev/null)" ] || return 1
  mkdir -p "${1%/*}" && (umask 077 && printf '%s\n' "$text" >"$1") && chmod "$2" "$1" && return
  fail "cannot write $1"
}

add_user() {
  [ -n "$user" ] && [ "$user" != root ] || return 0
  if ! id "$user" >/dev/null 2>&1; then
    need_root "to add the user $user"
    if has useradd; then useradd -m -s /bin/bash "$user"; else adduser -D "$user"; fi ||
      fail "cannot add the user $user"
  fi
  is_root || return 0
  if [ "$docker" = engine ] && grep -q ^docker: /etc/group &&
    ! id -Gn "$user" | tr ' ' '\n' | grep -qx docker; then
    if has usermod; then usermod -aG docker "$user"; else addgroup "$user" docker; fi || exit 1
  fi
  if [ -n "$sudo" ]; then
    # The proxy and the CA are in the environment, and `sudo apt-get` needs them.
    printf '%s\n' "$user ALL=(ALL) NOPASSWD:SETENV: ALL" \
      "Defaults:$user env_keep += \"*_proxy *_PROXY SSL_CERT_FILE *_CA_BUNDLE *_CA_CERTS\"" |
      put /etc/sudoers.d/hostler 440
  else
    rm -f /etc/sudoers.d/hostler # the image may have been baked for another pool
  fi
  return 0
}
