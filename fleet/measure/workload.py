"""A workload from the inventory and the flags, and its data set. All of it is checked before any load is sent."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fleet.errors import BadInput, suggest
from fleet.inventory import Workload, workload_with
from fleet.remote.measure.types import Sample
from fleet.text import read_text

MAX_DATA_SET_BYTES = 64 * 2**20
_LINE_FIX = 'Write one JSON object on each line, such as {"prompt": "...", "output_len": 200} or {"messages": [...]}.'


def choose(named: Mapping[str, Workload], name: str | None, flags: Mapping[str, object]) -> Workload:
    """`flags` are keys of a workload, as the command line or a script gives them. None means not given."""
    if name is not None and name not in named:
        fix = (
            suggest(name, named) or "Add it under `workloads`. For an inventory that is newer than its launch, add -i."
        )
        raise BadInput(f"there is no workload '{name}'", fix=fix)
    given = {key: value for key, value in flags.items() if value is not None}
    for key in ("concurrency", "rate"):
        if isinstance(text := given.get(key), str):
            given[key] = text.split(",")
    if isinstance(text := given.get("slo"), str):
        given["slo"] = _slo(text)
    if isinstance(path := given.get("dataset"), str | Path):
        given["dataset"] = os.path.abspath(os.path.expanduser(path))
    return workload_with(named[name] if name else Workload(), given)


def _slo(text: str) -> dict[str, str]:
    pairs = [part.partition("=") for part in text.split(",")]
    slo = {key.strip(): value.strip() for key, _, value in pairs}
    if len(slo) < len(pairs) or not all(equals for _, equals, _ in pairs):
        raise BadInput(f"--slo: '{text:.80}' does not give each key one value", fix="Write it as ttft=2s,tpot=50ms.")
    return slo


def samples_of(workload: Workload) -> list[Sample]:
    if not workload.dataset:
        return []
    lines = enumerate(read_text(Path(workload.dataset), MAX_DATA_SET_BYTES).split("\n"), 1)
    samples = [_sample(line, f"{workload.dataset}:{number}") for number, line in lines if line.strip()]
    if not samples:
        raise BadInput(f"{workload.dataset}: is empty", fix=_LINE_FIX)
    return samples


def _sample(line: str, where: str) -> Sample:
    try:
        row: Any = json.loads(line)
    except (ValueError, RecursionError):
        raise BadInput(f"{where}: not valid JSON", evidence=line[:100], fix=_LINE_FIX) from None
    row = row if isinstance(row, dict) else {}
    prompt, messages = row.get("prompt"), row.get("messages")
    if prompt and isinstance(prompt, str):
        sample = Sample(prompt=prompt)
    elif messages and isinstance(messages, list) and all(map(_is_message, messages)):
        sample = Sample(messages=messages)
    else:
        raise BadInput(f"{where}: has neither a prompt nor messages", evidence=line[:100], fix=_LINE_FIX)
    length = row.get("output_len", row.get("output_tokens"))  # the second is vLLM's name for it
    if length is not None:
        try:
            sample["output_len"] = workload_with(Workload(), {"output_len": length}).output_len
        except BadInput as error:
            raise BadInput(error.message.replace("--output-len", f"{where}: output_len"), fix=_LINE_FIX) from None
    return sample


def _is_message(message: object) -> bool:
    return isinstance(message, dict) and "role" in message and isinstance(message.get("content"), str | list)
