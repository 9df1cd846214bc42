#!/bin/bash
# Fetches the source releases that tests/real/test_forks.py builds, and wheels of what they require, and prints where.
# It needs the tools of `scripts/install-real.sh`, and fetches nothing twice.
set -euo pipefail

CACHE=${FLEET_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/fleet-tests}
VLLM=0.14.1
VLLM_ASCEND=0.16.0rc1  # the first that builds a wheel without its kernels; it still wants numpy 1
RELEASES=$CACHE/releases/$(sha256sum <"$0" | cut -c1-12)
export PATH=$CACHE/real/venv/bin:$PATH

fetch() {
    # pip runs each setup.py to check the version. The override keeps vLLM's the same as the release's.
    VLLM_VERSION_OVERRIDE=$VLLM VLLM_TARGET_DEVICE=empty SOC_VERSION=ascend910b1 \
        pip download --no-deps --no-binary vllm,vllm-ascend --no-build-isolation "vllm==$VLLM" "vllm-ascend==$VLLM_ASCEND"
    for name in vllm vllm_ascend; do
        mkdir "$name"
        tar xzf "$name"-*.tar.gz -C "$name" --strip-components=1
    done
    # The test has stand-ins for the packages that need an NPU or another torch.
    grep -v -E '^(torch|triton|arctic|xgrammar|compressed)' vllm_ascend/requirements.txt >light.txt
    pip freeze --all | grep -i -E '^(numba|llvmlite|transformers|cmake|pip|setuptools.*)==' >installed.txt
    pip download --only-binary :all: --dest wheels --requirement light.txt --constraint installed.txt
    pip download --only-binary :all: --dest wheels --no-deps 'xgrammar==0.1.31'
}

mkdir -p "$CACHE/releases"
exec 9>"$CACHE/releases/lock"
flock 9
if [[ ! -d $RELEASES ]]; then
    rm -rf "$CACHE"/releases/*/
    mkdir "$RELEASES.partial"
    (cd "$RELEASES.partial"; fetch) >&2
    mv "$RELEASES.partial" "$RELEASES"
fi
echo "$RELEASES"
