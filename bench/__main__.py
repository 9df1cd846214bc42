"""python -m bench [PART...]: needs root and the test lab's packages, and talks only to hosts that it makes."""

import argparse
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

PEERS_FOLDER = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fleet-bench/peers"
PARTS = (
    "peers",
    "modules",
    "scale",
    "idle",
    "release",
    "logs",
    "image_push",
    "fan_out",
    "round_trips",
    "diagnose",
    "check",
    "transport",
    "jump",
    "gateway",
    "agreement",
    "sweep",
    "real_sweep",
)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--runs", type=int, default=3, help="timed runs of each command (default: 3)")
    parser.add_argument(
        "--against", action="append", metavar="COMMIT", help="for `release` (default: the last release)"
    )
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    if os.geteuid():
        parser.error("the lab's hosts need root")

    from bench import deployment, playbook, release

    # An installed program has its byte code, and writes to a pipe through a buffer.
    for name in ("PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED", "SSH_AUTH_SOCK"):
        os.environ.pop(name, None)
    own = {
        "peers": lambda: playbook.peers(PEERS_FOLDER, options.runs),
        "modules": lambda: playbook.modules(PEERS_FOLDER, options.runs),
        "scale": lambda: playbook.scale(options.runs),
        "idle": lambda: deployment.idle(options.runs),
        "release": lambda: release.compare(options.against or [release.RELEASE], options.runs),
        "logs": deployment.logs,
    }
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    with tempfile.TemporaryDirectory(prefix="fleet-bench-") as home:
        os.environ["FLEET_HOME"] = home
        for part in options.parts or PARTS:
            print(f"\n## {part} (load average {os.getloadavg()[0]:.1f} at the start)\n", flush=True)
            if part in own:
                own[part]()
            else:
                subprocess.run([sys.executable, "-m", f"bench.{part}"], check=True)


main()
