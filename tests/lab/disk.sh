#!/bin/bash
# Makes a host's disk: this machine's files, under a layer in memory that takes every write.
set -euo pipefail
cd "$1"
mount -t tmpfs -o size=64g,mode=755 disk "$1"
cd "$1"
mkdir -p work root docker dev upper/{root,home,tmp,var/tmp,var/log,usr/local,etc/{ssh,docker,profile.d,sudoers.d}}
chmod 1777 upper/tmp upper/var/tmp
chmod 700 upper/root
/usr/bin/python3 -IS -c 'import os, sys
for folder in sys.argv[1:]: os.setxattr(folder, "trusted.overlay.opaque", b"y")' \
    upper/{root,home,tmp,var/tmp,var/log,usr/local,etc/{ssh,docker,profile.d,sudoers.d}}
mount -t overlay -o lowerdir=/,upperdir=upper,workdir=work disk root
mkdir -p root/usr/local/{bin,Ascend} root/var/lib/docker dev/{pts,shm}
cp -a /dev/{null,zero,full,random,urandom,tty} dev/
ln -s pts/ptmx /proc/self/fd dev/
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr
echo ready
read -r || true
