#!/bin/sh
# Removes a machine's identity and secrets, as root, before its disk becomes an image.
# `baking.py` sets $user, $whole_machine and $has_logins.
# shellcheck disable=SC2154

# In a container, a path may be a mount of the host's own files.
is_own() {
  [ -e "$1" ] && { [ -n "$whole_machine" ] || [ "$(df -P "$1" | awk 'END { print $NF }')" = / ]; }
}

wipe() { for each; do ! is_own "$each" || rm -rf "$each" || return; done; }

clean_identity() {
  wipe /etc/systemd/system/docker.service.d/hostler.conf /etc/docker/key.json || return
  home=$(awk -F: -v name="$user" '$1 == name { print $6 }' /etc/passwd)
  [ -z "$has_logins" ] || wipe "${DOCKER_CONFIG:-${home:-${HOME:-/root}}/.docker}/config.json" || return
  [ -n "$whole_machine" ] || return 0
  # Without these, cloud-init and systemd take each machine from the image for a new one.
  wipe /var/lib/cloud/* /var/log/cloud-init*.log /var/log/hostler.log /var/log/journal/* \
    /etc/ssh/ssh_host_* /root/.ssh/authorized_keys /home/*/.ssh/authorized_keys \
    /var/lib/dbus/machine-id /var/lib/dhcp/* /var/lib/NetworkManager/*.lease \
    /var/lib/systemd/credential.secret /var/lib/docker/engine-id /var/cache/apt/archives/*.deb &&
    true >/etc/machine-id
}

# The guest's own files go last, since it needs them to report.
clean_guest() {
  [ -z "$state" ] || wipe "${state%/*}" /var/lib/hostler-work /hostler/boot.sh
  [ -n "$whole_machine" ] || return 0
  sync
  fstrim -a 2>/dev/null # so that what was deleted is not in the image's free space
}
