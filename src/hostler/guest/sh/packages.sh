#!/bin/sh
# The system's package manager. Each `with_` function takes the names of `missing_packages`, which
# distributions spell, number and split in their own ways.
# shellcheck disable=SC2154,SC2046

apt_offers() { apt-cache policy "$1" 2>/dev/null | grep -q "Candidate: ${2:-[0-9]}"; }

apt_names() {
  for package; do
    case $package in
    libicu) apt-cache pkgnames libicu | grep -E '^libicu[0-9]+$' | sort | tail -n 1 ;;
    krb5) echo libkrb5-3 ;;
    xz) echo xz-utils ;;
    zlib) echo zlib1g ;;
    docker)
      [ "$docker" = client ] && apt_offers docker-cli || echo docker.io
      for each in docker-cli docker-buildx; do ! apt_offers $each || echo $each; done
      # Version 1 of docker-compose is not a plugin.
      for each in docker-compose-v2 docker-compose; do
        apt_offers $each '[2-9]' && echo $each && break
      done
      ;;
    *) echo "$package" ;;
    esac
  done
}

with_apt() {
  export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 LC_ALL=C
  apt="apt-get -qq -y -o Dpkg::Use-Pty=0 -o Acquire::Retries=2"
  # apt waits for dpkg's lock, but not for that of its lists.
  until said=$($apt update 2>&1); do
    case $said in *'not get lock'*) sleep 2 ;; *) echo "$said" && return 1 ;; esac
  done
  [ -z "$said" ] || echo "$said"
  $apt install --no-install-recommends $(apt_names "$@")
}

# Amazon Linux has docker, and Fedora has moby-engine. RHEL and its kin have only Podman.
dnf_docker() {
  offered=$(dnf -qy repoquery --qf '%{name}\n' docker moby-engine docker-ce docker-buildx docker-compose)
  if echo "$offered" | grep -qx moby-engine; then
    echo "$offered" | grep -xE 'moby-engine|docker-(buildx|compose)'
  elif ! echo "$offered" | grep -x docker; then
    site=https://download.docker.com/linux/rhel
    echo "$offered" | grep -qx docker-ce ||
      printf '%s\n' '[docker-ce]' name=Docker "baseurl=$site/\$releasever/\$basearch/stable" \
        gpgcheck=1 "gpgkey=$site/gpg" | put /etc/yum.repos.d/docker-ce.repo 644
    [ "$docker" = client ] || echo docker-ce
    echo docker-ce-cli docker-buildx-plugin docker-compose-plugin
  fi
}

with_dnf() {
  dnf -qy --setopt=install_weak_deps=0 install $(
    for package; do
      case $package in
      krb5 | openssl) echo "$package-libs" ;;
      docker) dnf_docker ;;
      *) echo "$package" ;;
      esac
    done
  )
}

with_zypper() { zypper -qn install --no-recommends $(echo "$@" | sed s/zlib/libz1/); }

with_apk() {
  apk add -q --no-cache $(echo "$@" | sed 's/docker/& &-cli-buildx &-cli-compose/; s/nodejs/& npm/')
}

install_packages() {
  [ $# != 0 ] || return 0
  for manager in apt-get dnf zypper apk ''; do has "$manager" && break; done
  if [ -z "$manager" ]; then
    echo "hostler: the recipe cannot install $*: this machine has no apt, dnf, zypper or apk"
    return
  fi
  need_root "to install $*"
  at_step packages
  echo "hostler: installing $*"
  for pause in 0 5 20; do
    sleep "$pause"
    case $manager in
    apt-get) (with_apt "$@") ;;
    dnf) with_dnf "$@" ;;
    zypper) ZYPP_LOCK_TIMEOUT=300 with_zypper "$@" ;;
    apk) with_apk "$@" ;;
    esac </dev/null && return
  done
  fail "could not install $*"
}

# They take the package manager's locks from the recipe and from jobs, and restart services.
stop_background_updates() {
  is_root || return 0
  if has apt-get; then
    echo 'APT::Periodic::Enable "0"; DPkg::Lock::Timeout "300";' | put /etc/apt/apt.conf.d/99hostler 644
  fi
  units=
  for file in /lib/systemd/system/apt-daily* /lib/systemd/system/unattended-upgrades.service \
    /lib/systemd/system/dnf*.timer; do
    mask=/etc/systemd/system/${file##*/}
    [ ! -f "$file" ] || [ -c "$mask" ] || { ln -sf /dev/null "$mask" && units="$units ${file##*/}"; }
  done
  [ -n "$units" ] && [ -d /run/systemd/system ] || return 0
  at_step packages
  # An upgrade that is under way finishes its package first.
  # shellcheck disable=SC2086
  systemctl stop $units 2>/dev/null
  systemctl daemon-reload
}
