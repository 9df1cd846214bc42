"""The routes that start and stop an engine's profiler. The trace is empty, and says that it is simulated."""

from __future__ import annotations

import json
import os
from pathlib import Path

from . import web

ROUTES = ("/start_profile", "/stop_profile")


class Profiler:
    def __init__(self, folder: str) -> None:
        """Without a folder, as vLLM is by default, the routes do not exist."""
        self._folder, self._runs = folder, False

    def answer(self, request: web.Request) -> web.Reply:
        if not self._folder or request.method != "POST":
            return web.NOT_FOUND
        if request.path == "/start_profile":
            self._folder, self._runs = request.body.get("output_dir", self._folder), True
        elif self._runs:
            self._runs = False
            os.makedirs(self._folder, exist_ok=True)
            trace = json.dumps({"simulated": True, "traceEvents": []})
            Path(self._folder, f"simulated-{os.getpid()}.pt.trace.json").write_text(trace)
        return web.Reply()
