"""What goes into a bug report's archive."""

from __future__ import annotations

import json
import platform
from collections.abc import Iterable
from dataclasses import asdict
from importlib.metadata import version

from fleet.deployment.status import status_of
from fleet.lifecycle.log_sources import logs_of
from fleet.lifecycle.state import DeploymentState
from fleet.records import DeploymentRecord, ProcessSpec

_HOST_VERSIONS = """
uname -a; cat /etc/os-release "$FLEET_ROOT/usr/local/Ascend/driver/version.info"; npu-smi info; docker --version
"""
_PACKAGES = "python3 --version; python3 -m pip list --disable-pip-version-check; echo CANN: $ASCEND_TOOLKIT_HOME"


def members_of(
    sites: DeploymentState, record: DeploymentRecord, specs: list[ProcessSpec]
) -> dict[str, str | bytes | Iterable[bytes]]:
    pool, name = sites.pool, sites.name

    def output(host: str, argv: list[str]) -> str:
        done = pool.link(host).run(argv, timeout=60)
        return done.stdout + done.stderr

    def packages(role: str) -> str:
        spec = firsts[role]
        items = pool.link(spec["host"]).stream(
            "lifecycle.exec.run", name=name, process=spec["id"], env={"FLEET_COMMAND": _PACKAGES}, stdin=b"", timeout=60
        )
        return b"".join(item.get("out", item.get("err", b"")) for item in items).decode(errors="replace")

    firsts = {spec["role"]: spec for spec in reversed(specs)}
    versions = {
        **{
            f"host-{h}": text
            for h, text in pool.each(sites.surveys, lambda h: output(h, ["sh", "-c", _HOST_VERSIONS])).items()
        },
        **{f"role-{role}": text for role, text in pool.each(firsts, packages).items()},
        "controller": f"fleet {version('npu-fleet')} on Python {platform.python_version()}, {platform.platform()}\n",
    }
    scripts = {
        s["id"]: pool.link(s["host"]).call("lifecycle.control.scripts", name=name, process=s["id"]) for s in specs
    }
    return {
        "inventory.yaml": record["inventory"],
        "status.json": json.dumps(asdict(status_of(sites, record)), indent=2, ensure_ascii=False),
        **{f"versions/{key}.txt": str(text) for key, text in versions.items()},
        **{f"scripts/{process}.sh": found["launch.sh"] for process, found in scripts.items()},
        **{
            f"logs/{source.replace(', ', '-').replace(' on ', '@')}.log": log
            for source, log in logs_of(pool, name, specs).items()
        },
    }
