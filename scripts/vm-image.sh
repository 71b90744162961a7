#!/bin/sh
# vm-image.sh NAME [PACKAGE,...]: build .tools/NAME/{disk.raw,vmlinuz,initrd} from Debian's packages.
# With no further packages it has what a stock cloud image has, less the boot loader.
# If $QUICK is set, its boot leaves out what no test needs, since emulation makes that slow.
set -eu
target=$(cd "$(dirname "$0")/.." && pwd)/.tools/$1
stamp=$(echo "$* ${QUICK:-}" | cat - "$0" | sha256sum)
if [ "$stamp" = "$(cat "$target/stamp" 2>/dev/null)" ]; then exit 0; fi
mkdir -p "${target%/*}"
scratch=$(mktemp -d "$target.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
root=$scratch/root
# Its apt reaches the packages as this host's does.
apt-config dump | grep -iE '^Acquire::(Check-|https?::Proxy)' >"$scratch/apt.conf" || true
echo 'Acquire::Languages "none";' >>"$scratch/apt.conf"
system=linux-image-cloud-amd64,systemd-sysv,udev,dbus,cloud-init,netplan.io,iproute2,e2fsprogs
mmdebstrap --quiet --variant=apt --include="$system,ca-certificates,curl,sudo${2:+,$2}" \
    --aptopt="$scratch/apt.conf" \
    --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' bookworm "$root"
echo '/dev/vda / ext4 defaults 0 1' >"$root/etc/fstab"
# It never looks for a metadata service.
printf 'datasource_list: [NoCloud, None]\nlocale: false\n' >"$root/etc/cloud/cloud.cfg.d/90-tests.cfg"
if [ -n "${QUICK:-}" ]; then
    cat >>"$root/etc/cloud/cloud.cfg.d/90-tests.cfg" <<'END'
network: {config: disabled}
cloud_init_modules: [bootcmd, write-files, resizefs, set_hostname]
cloud_config_modules: []
cloud_final_modules: [scripts-per-boot, scripts-user]
END
    printf '[Match]\nName=e*\n[Network]\nDHCP=ipv4\nLinkLocalAddressing=no\n' \
        >"$root/etc/systemd/network/any.network"
    systemctl --quiet --root="$root" enable systemd-networkd
    systemctl --quiet --root="$root" mask apparmor cloud-config e2scrub_reap serial-getty@ttyS0
fi
cp "$root"/boot/vmlinuz-* "$scratch/vmlinuz"
cp "$root"/boot/initrd.img-* "$scratch/initrd"
mkfs.ext4 -q -F -d "$root" "$scratch/disk.raw" 3G >/dev/null
echo "$stamp" >"$scratch/stamp"
rm -rf "$root" "$target"
chmod 755 "$scratch"
mv "$scratch" "$target"
