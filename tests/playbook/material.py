"""What Ansible's modules work on in the lab, which reaches no package index."""

from tests.lab import CACHE, wait_for
from tests.lab.support import unavailable

STOCK = r"""
set -e
mkdir -p /srv/build && cd /srv/build
deb() {
    mkdir -p "$1/DEBIAN" "$1/usr/share/$1"
    echo "from $1" > "$1/usr/share/$1/readme"
    printf 'Package: %s\nVersion: 99\nArchitecture: all\nMaintainer: lab\nDescription: lab\n' "$1" > "$1/DEBIAN/control"
    dpkg-deb --build "$1" "/srv/$1.deb"
    { cat "$1/DEBIAN/control"; echo "Filename: ./$1.deb"; echo "Size: $(stat -c %s "/srv/$1.deb")"; } >> /srv/Packages
    printf 'SHA256: %s\n\n' "$(sha256sum < "/srv/$1.deb" | cut -c1-64)" >> /srv/Packages
}
deb lab-tool
mkdir -p chrony/usr/sbin && printf '#!/bin/sh\n' > chrony/usr/sbin/chronyd && chmod +x chrony/usr/sbin/chronyd
deb chrony
rm -rf /etc/apt/sources.list.d/* /etc/apt/apt.conf.d/* /var/lib/apt/lists/* /var/lib/dpkg/statoverride
echo 'deb [trusted=yes] file:/srv ./' > /etc/apt/sources.list

mkdir lab_lib-1.dist-info
echo 'VALUE = 1' > lab_lib.py
printf 'Metadata-Version: 2.1\nName: lab-lib\nVersion: 1\n' > lab_lib-1.dist-info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > lab_lib-1.dist-info/WHEEL
touch lab_lib-1.dist-info/RECORD
python3 -m zipfile -c /srv/lab_lib-1-py3-none-any.whl lab_lib.py lab_lib-1.dist-info
tar czf /srv/tree.tar.gz lab_lib.py lab_lib-1.dist-info

git init -q -b main /srv/repo && cd /srv/repo
for version in v1 v2; do
    echo $version > file && git add file && git -c user.name=lab -c user.email=lab@localhost commit -qm $version
    git tag $version
done

rm -f /sbin/init  # or Ansible takes the host for one that systemd runs
cat > /etc/init.d/lab-daemon <<'END'
#!/bin/sh
case $1 in
start) touch /run/lab-daemon; echo start >> /w/daemon ;;
stop) rm /run/lab-daemon; echo stop >> /w/daemon ;;
status) [ -e /run/lab-daemon ] && echo is running || { echo is stopped; exit 3; } ;;
esac
END
chmod +x /etc/init.d/lab-daemon
"""


def stock(host):
    """Fills /srv, makes it the host's only source of packages, and serves it on port 8001.

    Its package `chrony` is a stand-in: the real one would set this machine's clock.
    """
    host.run(STOCK)
    host.spawn("exec python3 -m http.server --bind 127.0.0.1 --directory /srv 8001")
    wait_for(lambda: ":8001" in host.out("ss -ltn"), "the file server")


def collections():
    folder = CACHE / "collections"
    if not (folder / "ansible_collections").is_dir():
        unavailable("the test needs Ansible's collections: run scripts/fetch-collections.sh")
    return folder
