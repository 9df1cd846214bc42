#!/bin/bash
# Process 1 of a host. It ends, and with it all of the host's processes, when its input closes.
set -euo pipefail
cd "$1/root"
hostname "$2"
shift 2

for shared; do
    mkdir -p ".$shared"
    mount --bind -o ro "$shared" ".$shared"
done
mount --bind ../dev dev
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
mount -t tmpfs shm dev/shm
mount -t tmpfs -o mode=755 run run
mount --bind ../docker var/lib/docker
mkdir -p run/{sshd,lock,lab/cpu}

# Hosts share this machine's kernel: its settings are either plain copies or read-only.
mount -t proc proc proc
mount --bind proc/sys/kernel/ns_last_pid ../knobs/kernel/ns_last_pid
mount --bind proc/sys/kernel/random/uuid ../knobs/kernel/random/uuid
mount --bind proc/sys/net ../knobs/net
mount --bind -o ro proc/sys proc/sys
for group in vm kernel net; do
    mount --rbind "../knobs/$group" "proc/sys/$group"
done
mount -t sysfs -o ro sysfs sys
mount --rbind /sys/fs/cgroup sys/fs/cgroup
mount --bind sys/devices/system/cpu run/lab/cpu
mount --bind ../knobs/cpu sys/devices/system/cpu
[[ ! -d sys/kernel/debug ]] || mount --bind ../knobs/debug sys/kernel/debug

mkdir -p .machine
pivot_root . .machine
cd /
umount -l .machine
rmdir .machine

/usr/sbin/sshd -E /run/lab/sshd.log
if [[ -e /etc/docker/daemon.json ]]; then
    : >/run/lab/dockerd.log
    dockerd </dev/null &>/run/lab/dockerd.log &
fi
echo ready
read -r || true
