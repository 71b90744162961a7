#!/bin/sh
# Run as root on a virtual machine. A shutdown would stop the network and the engine, and then signal
# every process at once. This unit is stopped before that: it signals the guest alone, and waits.
if [ -d /run/systemd/system ]; then
  cat >/run/hostler-stop <<'STOP'
for stamp in /var/lib/hostler-*/state/guest /home/runner/.hostler/guest/state/guest; do
  read -r pid _ boot <"$stamp" && grep -qxF "$boot" /proc/sys/kernel/random/boot_id &&
    kill "$pid" && while kill -0 "$pid"; do sleep 0.2; done
done 2>/dev/null
exit 0
STOP
  cat >/run/systemd/system/hostler-jobs.service <<'UNIT'
[Unit]
Description=Running CI jobs
After=network-online.target nss-lookup.target remote-fs.target docker.service containerd.service
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/true
ExecStop=/bin/sh /run/hostler-stop
TimeoutStopSec=90
UNIT
  systemctl start --no-block hostler-jobs.service || true
fi
