#!/bin/sh
# Installs what runners and common actions expect on Debian or Ubuntu, and skips what is there.
# It follows users.sh and the lines that set $user, $sudo and $docker.
# shellcheck disable=SC2154,SC2086

lacks_library() { ! PATH=$PATH:/sbin:/usr/sbin ldconfig -p | grep -qF "$1."; }
offered() { apt-cache policy "$1" 2>/dev/null | grep -q 'Candidate: [0-9]'; }

missing_packages() {
  [ -s /etc/ssl/certs/ca-certificates.crt ] || echo ca-certificates
  for pair in bash curl git gzip jq node:nodejs tar unzip xz:xz-utils zstd; do
    has "${pair%:*}" || echo "${pair#*:}"
  done
  [ -z "$sudo" ] || has sudo || echo sudo
  # GitHub's runner is a .NET program.
  for pair in libicuuc:libicu libkrb5:libkrb5-3 libssl:openssl libz:zlib1g; do
    if lacks_library "${pair%:*}"; then echo "${pair#*:}"; fi
  done
  case $docker in
  engine) has dockerd && has docker || echo docker ;;
  client) has docker || echo docker ;;
  esac
}

# Releases differ in how they number and split these.
real_names() {
  for package in "$@"; do
    case $package in
    libicu) apt-cache pkgnames libicu | grep -E '^libicu[0-9]+$' | sort | tail -n 1 ;;
    docker)
      [ "$docker" = client ] && offered docker-cli || echo docker.io
      for part in docker-cli docker-buildx docker-compose-v2; do
        if offered "$part"; then echo "$part"; fi
      done
      ;;
    *) echo "$package" ;;
    esac
  done
}

install_packages() {
  export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
  apt="apt-get -qq -y -o DPkg::Lock::Timeout=300 -o Dpkg::Use-Pty=0 -o Acquire::Retries=2"
  # A new cloud machine's own first update may hold a lock that apt does not wait for.
  for pause in 0 5 20; do
    sleep "$pause"
    # shellcheck disable=SC2046
    $apt update && $apt install --no-install-recommends $(real_names "$@") && return
  done
  return 1
}

recipe() {
  if ! has apt-get; then
    echo "hostler: this is not Debian or Ubuntu, so the recipe installs nothing"
  elif wanted=$(missing_packages | tr '\n' ' ') && [ -n "$wanted" ]; then
    need_root "to install $wanted"
    echo "hostler: installing $wanted"
    (install_packages $wanted) </dev/null || fail "could not install $wanted"
  fi
  add_user
  if [ ! -d /opt/hostedtoolcache ]; then
    need_root "to make /opt/hostedtoolcache"
    install -d -o "${user:-root}" /opt/hostedtoolcache || exit 1
  elif [ -n "$user" ] && [ "$(id -u)" = 0 ]; then
    # The image may have been baked for another user. Actions add tools, and versions of them.
    find /opt/hostedtoolcache -maxdepth 1 -type d ! -user "$user" -exec chown "$user" {} + || true
  fi
}
