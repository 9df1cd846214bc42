#!/usr/bin/env bash
# A two-host prefill/decode deployment on simulated hosts. It leaves nothing running and nothing on disk.
set -euo pipefail
cd "$(dirname "$0")/.."
FLEET_HOME=$(mktemp -d)
export FLEET_HOME
trap 'fleet down >/dev/null; rm -rf "$FLEET_HOME"' EXIT

show() {
    printf '\n$ %s\n' "$*"
    "$@"
}

show fleet up inventories/a3-2node.yaml --sim
show fleet status
show fleet ask "你好"
show fleet logs decode -n 5
show fleet down
