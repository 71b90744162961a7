#!/bin/sh
# Installs what runners and common actions expect, and skips what is there. `recipe.py` calls these,
# and sets $user, $sudo and $docker.
# shellcheck disable=SC2154,SC2015

missing_packages() {
  [ -s /etc/ssl/certs/ca-certificates.crt ] || [ -s /etc/ssl/ca-bundle.pem ] ||
    [ -s /etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem ] || echo ca-certificates
  for each in bash curl git gzip jq tar unzip xz zstd ${sudo:+sudo}; do has "$each" || echo "$each"; done
  # GitHub's runner is a .NET program, for glibc only.
  for pair in libicuuc:libicu libkrb5:krb5 libssl:openssl libz:zlib; do
    has apk || ldconfig -p | grep -qF "${pair%:*}." || echo "${pair#*:}"
  done
  case $docker in
  engine)
    has dockerd && has docker || echo docker
    # Debian's Docker only recommends it, but starts no container without it if the kernel has it.
    has apparmor_parser || ! has apt-get || ! grep -qs Y /sys/module/apparmor/parameters/enabled ||
      echo apparmor
    ;;
  client) has docker || echo docker ;;
  esac
}

# get_node URL SHA256. Gitea's and Forgejo's runners start every action with the Node on the PATH,
# and current actions need version 24. Its builds are for glibc.
get_node() (
  case $(node -v 2>/dev/null) in v2[4-9].* | v[3-9][0-9].*) exit ;; esac
  has apk && exit
  at_step downloads
  trap 'rm -rf "$scratch"' EXIT
  is_root && scratch=$(mktemp -d /usr/local/node.XXXXXX) && cd "$scratch" && hostler_fetch "$@" node &&
    tar -xzof node --strip-components 1 && bin/node -v >/dev/null &&
    rm -rf ../lib/node_modules/npm ../include/node && cp -alf bin include lib .. ||
    hostler_warn "the recipe could not install Node 24 from ${1%/*}, so some actions will fail"
)

# get_plugin NAME URL SHA256, where the distribution has none.
get_plugin() {
  for each in /usr/local/lib /usr/local/libexec /usr/lib /usr/libexec; do
    [ ! -e "$each/docker/cli-plugins/docker-$1" ] || return 0
  done
  at_step downloads
  file=/usr/local/lib/docker/cli-plugins/docker-$1
  is_root && mkdir -p "${file%/*}" && hostler_fetch "$2" "$3" "$file" && chmod 755 "$file" ||
    hostler_warn "the recipe could not install docker $1 from ${2%/*}"
}

make_tool_cache() {
  if [ ! -d /opt/hostedtoolcache ]; then
    need_root "to make /opt/hostedtoolcache"
    install -d -o "${user:-root}" /opt/hostedtoolcache || exit 1
  elif [ -n "$user" ] && is_root; then
    # The image may have been baked for another user. Actions add tools, and versions of them.
    find /opt/hostedtoolcache -maxdepth 1 -type d ! -user "$user" -exec chown "$user" {} + || true
  fi
}
