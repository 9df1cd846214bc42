"""What goes into a bug report's archive."""

from __future__ import annotations

import json
import platform
from collections.abc import Iterable
from dataclasses import asdict
from importlib.metadata import version

from fleet.deployment.session import Launched
from fleet.deployment.status import status
from fleet.lifecycle.log_sources import logs_of
from fleet.remote.lifecycle import control
from fleet.remote.lifecycle import exec as remote_exec
from fleet.remote.types import ProcessSpec
from fleet.remote.watch import evidence

_HOST_VERSIONS = """
uname -a; cat /etc/os-release "$FLEET_ROOT/usr/local/Ascend/driver/version.info"; npu-smi info; docker --version
"""
_PACKAGES = "python3 --version; python3 -m pip list --disable-pip-version-check; echo CANN: $ASCEND_TOOLKIT_HOME"


def members_of(launched: Launched, specs: list[ProcessSpec]) -> dict[str, str | bytes | Iterable[bytes]]:
    pool, name = launched.pool, launched.state.name
    members: dict[str, str | bytes | Iterable[bytes]] = {
        "inventory.yaml": launched.record["inventory"],
        "status.json": json.dumps(asdict(status(launched)), indent=2, ensure_ascii=False),
    }
    members.update({f"versions/{key}.txt": text for key, text in _versions(launched, specs).items()})
    for spec in specs:
        scripts = pool.link(spec["host"]).call(control.scripts, name=name, process=spec["id"])
        members[f"scripts/{spec['id']}.sh"] = scripts["launch.sh"]
        for path, data in pool.link(spec["host"]).call(evidence.saved, name=name, process=spec["id"]).items():
            members[f"evidence/{spec['id']}/{path}"] = data
    for source, log in logs_of(pool, name, specs).items():
        members[f"logs/{source.replace(', ', '-').replace(' on ', '@')}.log"] = log
    return members


def _versions(launched: Launched, specs: list[ProcessSpec]) -> dict[str, str]:
    """Where they cannot be read, the error takes their place."""
    pool, state = launched.pool, launched.state
    first_of_role = {spec["role"]: spec for spec in reversed(specs)}

    def of_host(host: str) -> str:
        done = pool.link(host).run(["sh", "-c", _HOST_VERSIONS], timeout=60)
        return done.stdout + done.stderr

    def of_role(role: str) -> str:
        spec, env = first_of_role[role], {"FLEET_COMMAND": _PACKAGES}
        link = pool.link(spec["host"])
        parts = link.stream(remote_exec.run, name=state.name, process=spec["id"], env=env, stdin=b"", timeout=60)
        return b"".join(part.get("out", b"") + part.get("err", b"") for part in parts).decode(errors="replace")

    return {
        **{f"host-{host}": str(text) for host, text in pool.each(state.surveys, of_host).items()},
        **{f"role-{role}": str(text) for role, text in pool.each(first_of_role, of_role).items()},
        "controller": f"fleet {version('npu-fleet')} on Python {platform.python_version()}, {platform.platform()}\n",
    }
