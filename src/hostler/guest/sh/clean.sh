#!/bin/sh
# Removes a machine's identity and secrets, as root, before its disk becomes an image.
# `baking.py` sets $user, $whole_machine and $logins, which is the JSON list of the paths
# that hostler has set in Docker's config.json.
# shellcheck disable=SC2154

# In a container, a path may be a mount of the host's own files.
is_own() {
  [ -e "$1" ] && { [ -n "$whole_machine" ] || [ "$(df -P "$1" | awk 'END { print $NF }')" = / ]; }
}

wipe() { for each; do ! is_own "$each" || rm -rf "$each" || return; done; }

# A deleted file stays in the disk's free space, and so in a whole machine's image.
overwrite() { [ -z "$whole_machine" ] || [ ! -f "$1" ] || shred -n 0 -z "$1"; }

# What `setup` has added to the file stays. Without jq or Node, no machine could add to it.
clean_logins() {
  home=$(awk -F: -v name="$user" '$1 == name { print $6 }' /etc/passwd)
  file=${DOCKER_CONFIG:-${home:-${HOME:-/root}}/.docker}/config.json
  [ "$logins" != '[]' ] && is_own "$file" || return 0
  if command -v jq >/dev/null; then
    rest=$(jq "delpaths($logins)" "$file")
  elif command -v node >/dev/null; then
    rest=$(node -p "const all = JSON.parse(fs.readFileSync(0))
      for (const [table, key] of $logins) delete all[table]?.[key]
      JSON.stringify(all)" <"$file")
  else
    overwrite "$file" && rm "$file"
    return
  fi && overwrite "$file" && printf '%s\n' "$rest" >"$file"
}

clean_identity() {
  proxy_settings=/etc/systemd/system/docker.service.d/hostler.conf
  overwrite $proxy_settings && wipe $proxy_settings /etc/docker/key.json && clean_logins || return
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
  [ -z "$whole_machine" ] || umount -l "$state" 2>/dev/null
  [ -z "$state" ] || wipe "${state%/*}" /var/lib/hostler-work /hostler/boot.sh
  [ -n "$whole_machine" ] || return 0
  sync
  fstrim -a 2>/dev/null # for a smaller image
}
