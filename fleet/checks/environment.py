"""What to try in a launch environment (remote/inspect_env.py does it), and what the answers mean."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from fleet.checks.finding import Finding, found
from fleet.checks.kv import check_connectors
from fleet.checks.launch import Launch
from fleet.checks.versions import check_matrix, released, version
from fleet.plan.model import Process

_ENGINE_MODULES = ("vllm.entrypoints.openai.api_server", "vllm.entrypoints.cli.main", "sglang.launch_server")
_BUILDS = {"A2": "ascend-a2", "A3": "ascend-a3", "_310P": "ascend-310p", "A5": "ascend-a5"}


def request_for(processes: list[Process]) -> dict[str, Any]:
    """One request for processes that share an environment."""
    engines = [Launch(process) for process in processes if process.engine in ("vllm", "sglang")]
    engine = engines[0].process.engine if engines else None
    imports: list[str] = []
    for launch in engines:
        ascend = launch.process.hardware.startswith("ascend")
        imports += ["torch_npu"] * ascend + [launch.process.engine] + ["vllm_ascend"] * launch.vllm_ascend
        imports += ["mooncake.engine"] * bool(launch.vllm_ascend and launch.mooncake)
        imports += ["memfabric_hybrid"] * (launch.flags.get("disaggregation-transfer-backend") == "ascend")
    starts = {process.argv[:3] for process in processes}
    pythons = {argv for argv in starts if re.search(r"python[\d.]*$", argv[0]) and argv[1:]}
    commands = {launch.process.id: _arguments(launch.process) for launch in engines}
    return {
        "engine": engine,
        "imports": list(dict.fromkeys(imports)),
        "atb": any(launch.vllm_ascend for launch in engines),
        "programs": sorted({argv[0] for argv in starts - pythons}),
        "findable": sorted({argv[-1] for argv in pythons if argv[1] == "-m"}),
        "commands": {name: words for name, words in commands.items() if words is not None},
        "models": sorted({path for each in engines if each.vllm and (path := model_path(each.process))}),
    }


def scripts_of(process: Process) -> list[str]:
    """A proxy's script, as a word that the launch script expands."""
    return [word for word in process.argv[1:2] if word.endswith(".py") and process.kind == "proxy"]


def model_path(process: Process) -> str | None:
    """The model's folder as the engine sees it; None for a hub id."""
    path = process.model.path if process.model and process.engine in ("vllm", "sglang") else None
    return path if path and path.startswith("/") else None


def _arguments(process: Process) -> list[str] | None:
    """What the engine's parser will get; None behind a wrapper, which may take flags of its own."""
    argv = list(process.argv)
    if argv[0].rpartition("/")[2] == process.engine and argv[1:2] == ["serve"]:
        words = argv[2:]
    elif argv[1:2] == ["-m"] and argv[2] in _ENGINE_MODULES:
        words = argv[3 + (argv[3:4] == ["serve"]) :]
    else:
        return None
    return None if "--config" in words else words  # that file may be written only at the launch


def check_environment(processes: list[Process], report: Mapping[str, Any]) -> Iterator[Finding]:
    roles = ", ".join(dict.fromkeys(process.role for process in processes))
    for name in report["absent"]:
        fix = "Check `image`, `install`, `source` and `python`."
        if name.startswith("sglang_router"):
            fix = (
                "Add `sglang-router: {pip: sglang-router}` under install. If the image has the program sgl-router, "
                "you can instead give the proxy `entrypoint: [sgl-router]` and `args: {model-id: NAME}`."
            )
        yield found("import", f"{name} is not in the launch environment", f"that of {roles}", fix, certain=True)
    for name, problem in report.get("imports", {}).items():
        from fleet.diagnose.signatures import load_knowledge  # slow to import, and only a failure needs it

        known = load_knowledge().match(problem)
        fix = known.advice if known else "Try it by hand in `fleet shell`."
        certain = name not in ("torchvision", "memfabric_hybrid")  # not every release needs those
        yield found("import", f"{name} does not load in the environment of {roles}", problem, fix, certain=certain)
    if report.get("failed"):
        yield not_probed(f"the command line of {roles}", report["failed"])
    for process in processes:
        if said := report.get("rejected", {}).get(process.id):
            message = f"{process.engine} rejects the command line of {process.role}"
            yield found("bad-flag", message, said, "Correct it under `args`.", certain=True)
        yield from _installed(Launch(process), report)
    for path in report.get("unknown_models", ()):
        message = f"the installed transformers does not know the architecture of {path}"
        evidence = f"transformers {report['versions'].get('transformers', '')}"
        certain = not any("trust-remote-code" in Launch(process).flags for process in processes)
        yield found(
            "model-type", message, evidence, "Use a newer image, or upgrade it under `install`.", certain=certain
        )


def not_probed(what: str, why: str) -> Finding:
    return found(
        "probe-failed", f"{what} was not checked", why, "The launch may still work; `fleet shell` gets you there."
    )


def _installed(launch: Launch, report: Mapping[str, Any]) -> Iterator[Finding]:
    if not launch.vllm_ascend:
        return
    hardware = launch.process.hardware
    builds = {name: version(text) for name, text in report.get("versions", {}).items()}
    yield from check_matrix(launch, builds)
    plugin, vllm = released(builds.get("vllm-ascend")), released(builds.get("vllm"))
    if plugin and vllm:  # a build between releases may have either side's connectors
        yield from check_connectors(launch, plugin, vllm)
    built_for = _BUILDS.get(str(report.get("built_for")), hardware)
    if built_for != hardware:
        message = f"vllm-ascend is built for {built_for}, but the hardware is {hardware}"
        fix = "Use the image for this chip, or rebuild with its SOC_VERSION under `env`."
        yield found("image-hardware", message, f"vllm_ascend/_build_info.py: {report['built_for']}", fix, certain=True)
