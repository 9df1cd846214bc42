#!/bin/bash
# Fetches the releases of pip around the first stable --report, for the tests of builds. The lab reaches no index.
set -euo pipefail

TARGET=${FLEET_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/fleet-tests}/old-pips

for version in 21.2.4 22.0.4 23.0.1; do
    [[ -f $TARGET/pip-$version-py3-none-any.whl ]] ||
        "$(dirname "$0")/../.venv/bin/python" -m pip download -q --no-deps --dest "$TARGET" "pip==$version"
done
