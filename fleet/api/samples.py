"""The inventories that ship with fleet."""

from __future__ import annotations

from fleet.assets import shipped


def samples() -> dict[str, str]:
    """Each sample's text, by its name. None of them extends another, so a copy stands alone."""
    paths = sorted(shipped("inventories").glob("*.yaml"), key=lambda path: path.stem)
    return {path.stem: path.read_text(encoding="utf-8") for path in paths}
