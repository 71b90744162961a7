#!/bin/sh
# vm-image.sh quick|stock: build a virtual machine's image from Debian's packages, in .tools/vm-KIND.
#
# quick  disk.raw, with vmlinuz and initrd to boot directly. It has the recipe's packages already, and
#        its boot leaves out what no test needs, since emulation makes both slow.
# stock  disk.raw, with what a stock cloud image has: a partition that grows, GRUB and sshd.
set -eu
kind=$1
target=$(cd "$(dirname "$0")/.." && pwd)/.tools/vm-$kind
if cmp -s "$0" "$target/script"; then exit 0; fi
mkdir -p "${target%/*}"
scratch=$(mktemp -d "$target.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
root=$scratch/root
settings=$root/etc/cloud/cloud.cfg.d/90-tests.cfg

quick() {
    cat >>"$settings" <<'END'
network: {config: disabled}
cloud_init_modules: [bootcmd, write-files, resizefs, set_hostname]
cloud_config_modules: []
cloud_final_modules: [scripts-per-boot, scripts-user]
END
    printf '[Match]\nName=e*\n[Network]\nDHCP=ipv4\nLinkLocalAddressing=no\n' \
        >"$root/etc/systemd/network/any.network"
    systemctl --quiet --root="$root" enable systemd-networkd
    systemctl --quiet --root="$root" mask apparmor cloud-config e2scrub_reap serial-getty@ttyS0
    echo '/dev/vda / ext4 defaults 0 1' >"$root/etc/fstab"
    cp "$root"/boot/vmlinuz-* "$scratch/vmlinuz"
    cp "$root"/boot/initrd.img-* "$scratch/initrd"
    mkfs.ext4 -q -F -d "$root" "$scratch/disk.raw" 3G >/dev/null
}

# GRUB's first stage goes in the boot sector, and the rest between that and the partition.
stock() {
    disk=$scratch/disk.raw
    echo '/dev/vda1 / ext4 defaults 0 1' >"$root/etc/fstab"
    printf '%s\n' 'set root=hd0,msdos1' 'linux /vmlinuz root=/dev/vda1 ro console=ttyS0' \
        'initrd /initrd.img' boot >"$root/boot/grub.cfg"
    chroot "$root" grub-mkimage -O i386-pc -p /boot -c /boot/grub.cfg -o /boot/core.img \
        biosdisk part_msdos ext2 linux boot
    truncate -s 2G "$disk"
    echo 'start=2048, bootable' | sfdisk --quiet "$disk"
    mkfs.ext4 -q -F -E offset=1048576 -d "$root" "$disk" 2047M >/dev/null
    dd status=none conv=notrunc bs=440 count=1 if="$root/usr/lib/grub/i386-pc/boot.img" of="$disk"
    dd status=none conv=notrunc bs=512 seek=1 if="$root/boot/core.img" of="$disk"
}

case $kind in
quick) more=docker.io,git,jq,libicu72,nodejs,unzip,xz-utils,zstd ;;
stock) more=cloud-guest-utils,grub-pc-bin,openssh-server ;;
esac
# Its apt reaches the packages as this host's does.
apt-config dump | grep -iE '^Acquire::(Check-|https?::Proxy)' >"$scratch/apt.conf" || true
echo 'Acquire::Languages "none";' >>"$scratch/apt.conf"
system=linux-image-cloud-amd64,systemd-sysv,udev,dbus,cloud-init,netplan.io,iproute2,e2fsprogs
mmdebstrap --quiet --variant=apt --include="$system,apparmor,ca-certificates,curl,sudo,$more" \
    --aptopt="$scratch/apt.conf" \
    --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' bookworm "$root"
# It never looks for a metadata service.
printf 'datasource_list: [NoCloud, None]\nlocale: false\n' >"$settings"
"$kind"
cp "$0" "$scratch/script"
rm -rf "$root" "$target"
chmod 755 "$scratch"
mv "$scratch" "$target"
