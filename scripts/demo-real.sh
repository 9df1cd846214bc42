#!/bin/bash
# Runs inventories/cpu-pd.yaml with real vLLM on this machine, through an sshd of its own on loopback.
# It needs no root, touches no ~/.ssh, and leaves nothing running. `fleet` must be on PATH.
set -euo pipefail
cd "$(dirname "$0")/.."

sshd=$(PATH=$PATH:/usr/sbin command -v sshd) || { echo "demo-real: apt-get install openssh-server" >&2 && exit 1; }
real=$(scripts/install-real.sh vllm)
work=$(mktemp -d)
export FLEET_HOME=$work/home

finish() {
    trap '' INT
    if [[ -e $work/sshd.pid ]]; then
        show fleet down || true
        kill "$(cat "$work/sshd.pid")"
    fi
    rm -rf "$work"
}
trap finish EXIT

show() {
    printf '\n$'
    for word; do [[ $word == *' '* ]] && printf ' "%s"' "$word" || printf ' %s' "$word"; done
    echo
    "$@"
}

ssh-keygen -q -t ed25519 -N '' -f "$work/key"
ssh-keygen -q -t ed25519 -N '' -f "$work/host_key"
port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
((EUID)) || mkdir -p /run/sshd
# With FLEET_ROOT, fleet's records on the "host" are in the demo's folder too.
mkdir -p "$work/root/var/tmp"
"$sshd" -f /dev/null -h "$work/host_key" -E "$work/sshd.log" -o "ListenAddress=127.0.0.1:$port" \
    -o "PidFile=$work/sshd.pid" -o "AuthorizedKeysFile=$work/key.pub" -o StrictModes=no \
    -o AuthenticationMethods=publickey -o "SetEnv=FLEET_ROOT=$work/root"

cat >"$work/cpu-pd.yaml" <<INVENTORY
extends: "$PWD/inventories/cpu-pd.yaml"
ssh: {port: $port, key: "$work/key", known_hosts: "$work/known_hosts", user: "$(id -un)", jump: none}
python: "$real/venv/bin/python"
model: {path: "$real/model"}
roles:
  proxy:
    env: {FLEET_PROXY_DIR: "$real/vllm-ascend"}
INVENTORY

show fleet up "$work/cpu-pd.yaml"
show fleet status
show fleet ask "What is the capital of France?"
show fleet logs decode --grep "NIXL compatibility|POST /v1" -n 4
