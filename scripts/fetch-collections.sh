#!/bin/bash
# Fetches two of Ansible's collections, for the tests of modules. The package `ansible` holds them.
set -euo pipefail

TARGET=${FLEET_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/fleet-tests}/collections
VERSION=12.3.0
PYTHON=$(dirname "$0")/../.venv/bin/python

[[ ! -e $TARGET/$VERSION ]] || exit 0
"$PYTHON" -m pip download -q --no-deps --ignore-requires-python --dest "$TARGET" "ansible==$VERSION"
"$PYTHON" - "$TARGET/ansible-$VERSION-py3-none-any.whl" "$TARGET" <<'END'
import sys, zipfile
wanted = ("ansible_collections/community/general/", "ansible_collections/ansible/posix/")
with zipfile.ZipFile(sys.argv[1]) as wheel:
    wheel.extractall(sys.argv[2], [name for name in wheel.namelist() if name.startswith(wanted)])
END
rm "$TARGET"/*.whl
touch "$TARGET/$VERSION"
