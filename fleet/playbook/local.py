"""`localhost`: the controller itself, where the hosts' functions run in this process."""

from __future__ import annotations

import importlib
import os
from typing import Any

from fleet.errors import Failed


class LocalLink:
    def __init__(self, become: bool) -> None:
        if become and os.geteuid() != 0:
            raise Failed("become is not supported on localhost", fix="Add 'become: false' to the task.")

    def call(self, name: str, /, **arguments: Any) -> Any:
        module, function = name.split(".")
        try:
            return getattr(importlib.import_module(f"fleet.remote.{module}"), function)(**arguments)
        except Exception as error:  # as a link reports whatever a host's function raises
            raise Failed(f"localhost: {error}") from None
