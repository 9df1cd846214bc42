"""The settings that a run is stored with, as the processes were really started. Secrets are masked. Pure."""

from __future__ import annotations

import json
from collections.abc import Sequence

from fleet.credentials import masked_value
from fleet.lifecycle.differences import flags_of
from fleet.lifecycle.revisions.launch import commits_of
from fleet.remote.types import ProcessSpec


def settings_of(specs: Sequence[ProcessSpec]) -> dict[str, str]:
    """Each role's first process stands for the role."""
    settings: dict[str, str] = {}
    for role in dict.fromkeys(spec["role"] for spec in specs):
        own = [spec for spec in specs if spec["role"] == role]
        first = own[0]
        found = {
            "instances": str(len({spec["instance"] for spec in own})),
            "hosts": ", ".join(dict.fromkeys(spec["host"] for spec in own)),
            "image": first["place"]["image"] or "",
            "image id": first["settings"]["identity"].get("image", ""),
            **commits_of(first),
            **flags_of(first),
            **first["settings"]["env"],
            **{f"file {name}": json.dumps(text) for name, text in first["settings"]["files"].items()},
        }
        settings |= {f"{role} {key}": masked_value(key, value) for key, value in found.items() if value}
    return settings
