"""Try a launch's imports and command lines, in its own interpreter and environment. No engine is started.

This file imports no sibling: it runs alone, as `python -c TEXT REQUEST [SCRIPT]`.
"""

from __future__ import annotations

import argparse
import ast
import contextlib
import ctypes
import importlib
import importlib.util
import io
import json
import os
import shutil
import sys
from typing import Any, Callable

PACKAGES = ("vllm", "vllm-ascend", "sglang", "torch", "torch-npu", "torchvision", "transformers")


def probe(request: dict[str, Any], scripts: list[str]) -> dict[str, Any]:
    engine = request["engine"]
    absent = [name for name in scripts if not os.path.isfile(name)]
    absent += [name for name in request["programs"] if not shutil.which(name)]
    absent += [name for name in request["findable"] if not _origin(name)]
    report: dict[str, Any] = {"absent": absent, "stamp": _stamp(request["imports"], scripts)}
    if request["programs"] and not absent and engine and not _findable(engine):
        return {**report, "failed": f"{engine} is not installed in {sys.executable}, so it has a Python of its own"}
    if report["stamp"] == request["passed"] and not absent:
        return {"unchanged": True}
    imports = {name: _attempt(_import, name) for name in request["imports"]}
    if not imports.get("torch_npu") and "torch_npu._C" in sys.modules and engine == "vllm" and request["atb"]:
        imports["libatb.so"] = _attempt(ctypes.CDLL, "libatb.so")
    if engine and _findable("torchvision"):
        imports["torchvision"] = _attempt(_import, "torchvision")
    imports.update({os.path.basename(name): _attempt(_import_for, name) for name in scripts if name not in absent})
    report["imports"] = {name: problem for name, problem in imports.items() if problem}
    versions = {name: _version(name) for name in PACKAGES}
    report["versions"] = {name: version for name, version in versions.items() if version}
    if "vllm_ascend" in sys.modules:
        with contextlib.suppress(Exception):
            report["built_for"] = importlib.import_module("vllm_ascend._build_info").__device_type__
    if engine and not imports.get(engine):
        report["failed"] = _attempt(lambda: report.update(rejected=_rejected(engine, request["commands"])))
        report["unknown_models"] = [path for path in request["models"] if _is_unknown_model(path)]
    return report


def _attempt(action: Callable[..., Any], *arguments: Any) -> str:
    """What went wrong first, or nothing."""
    try:
        action(*arguments)
    except (Exception, SystemExit) as error:
        first: BaseException = error
        while first.__cause__:
            first = first.__cause__
        return f"{type(first).__name__}: {first}"[:500]
    return ""


def _import(name: str) -> None:
    module = importlib.import_module(name)
    if name in ("vllm", "sglang") and not getattr(module, "__file__", None):
        raise ImportError(f"the folder {next(iter(module.__path__))} hides the installed package; change `workdir`")


def _import_for(script: str) -> None:
    """Do a script's own imports, and run none of the rest."""
    with open(script, "rb") as file:
        tree = ast.parse(file.read())
    tree.body = [node for node in tree.body if isinstance(node, (ast.Import, ast.ImportFrom))]
    sys.path.insert(0, os.path.dirname(script))
    exec(compile(tree, script, "exec"), {})


def _findable(name: str) -> bool:
    return importlib.util.find_spec(name) is not None


def _origin(name: str) -> str:
    """Where a module's top package is. Nothing is imported."""
    spec = importlib.util.find_spec(name.partition(".")[0])
    return (spec.origin or "namespace") if spec else ""


def _stamp(imports: list[str], scripts: list[str]) -> str:
    """Changes when packages are installed or removed, or the loader's path changes."""
    libraries = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    paths = [sys.executable, *sys.path, *libraries, *scripts, *map(_origin, imports)]
    return json.dumps([[path, os.path.exists(path) and os.stat(path).st_mtime] for path in paths if path])


def _version(package: str) -> str:
    try:
        return str(importlib.import_module("importlib.metadata").version(package))
    except ImportError:  # which PackageNotFoundError is too
        return ""


def _parser(engine: str) -> tuple[Any, list[str]]:
    """The engine's own parser, and the words that go before our arguments."""
    if engine == "sglang":
        parser = argparse.ArgumentParser(prog="sglang")
        importlib.import_module("sglang.srt.server_args").ServerArgs.add_cli_args(parser)
        return parser, []
    try:
        flexible = importlib.import_module("vllm.utils.argparse_utils").FlexibleArgumentParser
    except ImportError:
        flexible = importlib.import_module("vllm.utils").FlexibleArgumentParser
    top = flexible(prog="vllm")
    try:
        commands = importlib.import_module("vllm.entrypoints.cli.serve").cmd_init()
    except ImportError:
        return importlib.import_module("vllm.entrypoints.openai.cli_args").make_arg_parser(top), []
    commands[0].subparser_init(top.add_subparsers(dest="subparser"))
    return top, ["serve"]


def _rejected(engine: str, commands: dict[str, list[str]]) -> dict[str, str]:
    parser, start = _parser(engine)
    found = {}
    for name, words in commands.items():
        said = io.StringIO()
        try:
            with contextlib.redirect_stderr(said):
                parser.parse_args([*start, *words])
        except SystemExit as leaving:
            if leaving.code:
                found[name] = said.getvalue().rpartition(": error: ")[2].strip()[:600]
    return found


def _is_unknown_model(path: str) -> bool:
    """Whether vLLM's own loader says that transformers is too old. A model's own code is never run."""
    problem = _attempt(lambda: importlib.import_module("vllm.transformers_utils.config").get_config(path, False))
    return "does not recognize this architecture" in problem


if __name__ == "__main__":
    print("\nFLEET-PROBE " + json.dumps(probe(json.loads(sys.argv[1]), sys.argv[2:])), flush=True)
    os._exit(0)  # some imports leave threads that never end
