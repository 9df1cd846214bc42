"""The programs that fleet knows, and their command lines as inventory values."""

from __future__ import annotations

import json
import posixpath
import re
from dataclasses import dataclass
from typing import Any, Literal

from fleet.importers.model import as_argument
from fleet.inventory.values import Bare, flag_name, typed, without_nulls

Family = Literal["vllm", "sglang", "proxy", "launcher", "helper"]

_FAMILIES: dict[str, Family] = {
    r"vllm serve|vllm\.entrypoints\.(openai\.api_server|cli\.main serve)": "vllm",
    r"sglang serve|sglang\.launch_server": "sglang",
    r"\w*proxy\w*\.py|vllm-router|sglang_router\.launch_router|sglang\.srt\.disaggregation\.(mini|launch)_lb": "proxy",
    r"launch_(online_)?dp\w*\.py": "launcher",
    r"mooncake_master|mmc_meta_service|[\w.]+\.start_meta_service": "helper",
}
_ALIASES = {
    "vllm": {
        "-tp": "tensor-parallel-size",
        "-pp": "pipeline-parallel-size",
        "-dp": "data-parallel-size",
        "-dpl": "data-parallel-size-local",
        "-dpn": "data-parallel-rank",
        "-dpr": "data-parallel-start-rank",
        "-dpa": "data-parallel-address",
        "-dpp": "data-parallel-rpc-port",
        "-dpb": "data-parallel-backend",
        "-dcp": "decode-context-parallel-size",
        "-pcp": "prefill-context-parallel-size",
        "-ep": "enable-expert-parallel",
        "-asc": "api-server-count",
        "-cc": "compilation-config",
        "-q": "quantization",
        "-n": "nnodes",
        "-r": "node-rank",
        "tensor-parallel": "tensor-parallel-size",
        "data-parallel": "data-parallel-size",
        "pipeline-parallel": "pipeline-parallel-size",
        "tp": "tensor-parallel-size",
    },
    "sglang": {
        "tp": "tp-size",
        "dp": "dp-size",
        "pp": "pp-size",
        "tensor-parallel-size": "tp-size",
        "data-parallel-size": "dp-size",
        "pipeline-parallel-size": "pp-size",
        "nccl-init-addr": "dist-init-addr",
        "model": "model-path",
    },
    "proxy": {f"{who}-{what}": f"{who}-{what}s" for who in ("prefiller", "decoder") for what in ("host", "port")},
}
_REPEATABLE = ("prefill", "decode", "middleware")
_FLAG = re.compile(r"(--?[A-Za-z][A-Za-z0-9_.+-]*)(?:=(.*))?", re.S)


@dataclass(frozen=True)
class Program:
    family: Family
    name: str  # as in `vllm serve`, a module or a script
    start: int  # where its own arguments begin


@dataclass
class CommandLine:
    positional: list[str]
    flags: dict[str, Any]
    repeated: list[str]  # flags whose earlier values are overridden


def recognise(argv: list[str]) -> Program | None:
    at = 0
    if argv and re.fullmatch(r"python[\d.]*|⟦PYTHON\w*⟧", posixpath.basename(argv[0])):
        at = next((n for n, word in enumerate(argv[:4]) if n and word not in ("-m", "-u")), 0)
    for length in (1, 2):
        name = " ".join(posixpath.basename(word) for word in argv[at : at + length])[:200]
        for pattern, family in _FAMILIES.items():
            if re.fullmatch(pattern, name) and "--help" not in argv:
                return Program(family, name, at + length)
    return None


def command_line(words: list[str], family: str) -> CommandLine:
    """Flags by their long, dashed names, with values as `args` holds them."""
    line = CommandLine([], {}, [])
    given: list[tuple[str, list[str]]] = []
    for word in words:
        if flag := _FLAG.fullmatch(word):
            name = flag_name(flag[1])
            given.append((_ALIASES.get(family, {}).get(name, name), [] if flag[2] is None else [flag[2]]))
        else:
            (given[-1][1] if given else line.positional).append(word)
    for name, values in given:
        items = [_value(word) for word in values]
        if name in _REPEATABLE:
            line.flags.setdefault(name, []).append(items)
            continue
        value = items if len(items) > 1 else items[0] if items else True
        if family == "vllm" and name.startswith("no-") and not items:
            name, value = name.removeprefix("no-"), False
        if line.flags.get(name, value) != value:
            line.repeated.append(name)
        line.flags[name] = value
    return line


def _value(word: str) -> Any:
    word = as_argument(word)
    if word.lstrip().startswith("{"):
        try:
            data = json.loads(word, parse_constant=int)
            json.dumps(data, ensure_ascii=False).encode()
        except (ValueError, RecursionError):
            return word
        return data if data == without_nulls(data) else word  # in an inventory, null removes a key
    number = typed(Bare(word))
    return word if isinstance(number, bool) else number
