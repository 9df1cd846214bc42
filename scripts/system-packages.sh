#!/usr/bin/env bash
# The test lab's programs, from Debian or Ubuntu. Without root the tests that need them skip.
set -euo pipefail
[ "$(id -u)" = 0 ] && command -v apt-get >/dev/null || exit 0

missing=()
need() { [ -e "$1" ] || command -v "$1" >/dev/null || missing+=("$2"); }
need /usr/sbin/sshd openssh-server
need ssh openssh-client
need dockerd docker.io
need docker-registry docker-registry
need podman podman
need ip iproute2
need nft nftables
need rsync rsync
need ps procps
need sudo sudo
need tcsh tcsh
need zsh zsh
need git git
need openssl openssl
need g++ g++
need /usr/include/numa.h libnuma-dev
need /usr/lib/python3/dist-packages/apt python3-apt
need /usr/lib/python3/dist-packages/pip python3-pip
need /usr/lib/python3/dist-packages/wheel python3-wheel
/usr/bin/python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
[ ${#missing[@]} -gt 0 ] || exit 0

apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
