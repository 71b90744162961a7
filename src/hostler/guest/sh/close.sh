#!/bin/sh
# Keeps the cloud's metadata service and the boot data from jobs. A virtual machine runs it as root
# at each boot, once cloud-init has used them. Nothing outlasts the boot, so the next has them too.

PATH=$PATH:/usr/sbin:/sbin

# A routing rule holds for every user and container, and stock images have no firewall tool. Some
# clouds serve DNS at this address. systemd-networkd removes any rule that is not the kernel's.
# env keeps a BusyBox shell from its own ip, which knows no ports. TCP goes by number,
# since small images have no /etc/protocols.
prohibit() {
  rule="priority 1 to $2 ipproto 6 dport 80-8080 protocol kernel prohibit"
  # shellcheck disable=SC2086
  /usr/bin/env ip "$1" rule del $rule 2>/dev/null
  # shellcheck disable=SC2086
  /usr/bin/env ip "$1" rule add $rule && return
  echo "hostler: halting: cannot close $2 to jobs; that takes iproute2 and Linux 4.17," \
    "or metadata_for_jobs = true"
  exit 1
}

prohibit -4 169.254.169.254
# Those of EC2, OpenStack, GCP and OCI.
for address in fd00:ec2::254 fe80::a9fe:a9fe fd20:ce::254 fd00:c1::a9fe:a9fe; do
  [ ! -d /proc/sys/net/ipv6 ] || prohibit -6 "$address"
done

# A job may be root, so the copies go. The config drive is detached from its driver.
for each in /var/lib/cloud/instances/*; do
  rm -rf "$each"/*-data*.txt* "$each"/*cloud-config.txt "$each/obj.pkl" "$each"/scripts/* \
    "$each"/boothooks/*
done
rm -f /run/cloud-init/instance-data-sensitive.json /run/cloud-init/combined-cloud-config.json
for label in config-2 CONFIG-2 cidata CIDATA; do
  drive=$(readlink -f "/dev/disk/by-label/$label") || continue
  device=$(readlink -f "/sys/class/block/${drive##*/}/device") || continue
  [ -e "$device/driver/unbind" ] || continue
  umount "$drive" 2>/dev/null
  echo "${device##*/}" >"$device/driver/unbind"
done
exit 0
