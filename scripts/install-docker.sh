#!/bin/bash
# Unpacks Debian unstable's Docker (28 or newer) for the test lab, outside the checkout, and prints where.
# It comes from the archive that this system's apt uses for Debian. Nothing of the system is changed.
set -euo pipefail

CACHE=${FLEET_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/fleet-tests}
TARGET=$CACHE/docker
OLDEST=28

fail() {
    echo "install-docker: $*" >&2
    exit 1
}

private_apt() {
    apt-get -qq -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts="$work/none" \
        -o Dir::State::Lists="$work/lists" -o Dir::State::status="$work/status" -o Dir::Cache="$work/cache" \
        -o Acquire::Languages=none -o APT::Sandbox::User=root "$@" >&2
}

install_docker() {
    local archive package version
    # A fresh system has no package lists yet, and only those say which source is Debian's own.
    archive=$(debian_archive)
    if [[ -z $archive ]]; then
        apt-get update -qq >&2
        archive=$(debian_archive)
    fi
    [[ -n $archive ]] || fail "apt has no source for Debian's main archive"

    work=$(mktemp -d "$TARGET.XXXXXX")
    trap 'rm -rf "$work"' EXIT
    mkdir -p "$work"/{none,lists/partial,cache/archives/partial,bin}
    touch "$work/status"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $archive sid main" >"$work/sources.list"
    cd "$work"
    private_apt update
    # Unstable's runc needs a newer C library, so the system's own is used.
    private_apt download docker.io docker-cli containerd
    for package in *.deb; do
        dpkg -x "$package" unpacked
    done
    find unpacked/usr/{bin,sbin} -type f -exec mv -t bin {} +

    version=$(bin/dockerd --version | grep -oE '[0-9]+' | head -n 1) || fail "unstable's dockerd does not run here"
    ((version >= OLDEST)) || fail "unstable has Docker $version, and the tests need $OLDEST or newer"
    mv bin "$TARGET"
}

debian_archive() {
    apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 'Component: main' | sed -n 1p
}

# Like the rest of the lab, the tests that need it skip on other systems and without root.
[[ $(id -u) == 0 ]] && grep -qsx ID=debian /etc/os-release || exit 0

mkdir -p "$CACHE"
exec 9>"$TARGET.lock"
flock 9
[[ -d $TARGET ]] || install_docker
echo "$TARGET"
