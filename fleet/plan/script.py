"""A process as a bash script. All of the user's text goes through `quoted` or `expanding`."""

from __future__ import annotations

import re
import shlex
import traceback
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from fleet.assets import shipped
from fleet.errors import BadInput
from fleet.inventory.values import as_json
from fleet.plan.addresses import is_ip, is_loopback
from fleet.plan.engines import ENGINES
from fleet.plan.hardware import HARDWARE
from fleet.plan.model import Expanding, Plan, Process, ShellWords
from fleet.plan.process import from_home
from fleet.text import read_text

if TYPE_CHECKING:
    from jinja2 import Environment

SCRIPT_REFUSED = 78  # the launch script exits with this when something that it needs is missing
TEMPLATE = "launch.sh.j2"
# Bash evaluates or ignores what is assigned to these, until they have been unset.
_SPECIAL_UNTIL_UNSET = re.compile(
    r"BASH(PID|_ALIASES|_ARGV0|_CMDS|_COMMAND|_MONOSECONDS|_SUBSHELL)|DIRSTACK|EPOCH(REALTIME|SECONDS)|FUNCNAME|GROUPS"
    r"|HISTCMD|LINENO|MAILCHECK|OPTIND|PIPESTATUS|S?RANDOM|SECONDS"
)
# Bash cannot pass these on at all, so `env` sets them.
_ALWAYS_SPECIAL = re.compile(
    r"BASH(OPTS|_ARG[CV]|_COMPAT|_LINENO|_SOURCE|_VERSINFO|_XTRACEFD)|E?UID|PPID|SHELLOPTS|SHLVL|_"
)
_DOLLAR = re.compile(r"\$(?:\$|([A-Za-z_][A-Za-z0-9_]*)|\{([A-Za-z_][A-Za-z0-9_]*)\})")


def render_script(plan: Plan, process: Process, argv: Sequence[str] | None = None) -> str:
    """A script that stands alone and ends in exec. With `argv` it runs that, in the same environment."""
    process = process.with_defaults()
    words = list(process.argv if argv is None else argv)
    expanded = [*process.env.values(), *(word for word in words if isinstance(word, Expanding))]
    used = {found[1] or found[2] for text in expanded for found in _DOLLAR.finditer(text or "")}
    address = plan.inventory.hosts[process.host].address
    engine = ENGINES[plan.inventory.engine]
    addresses = [plan.inventory.hosts[host].address for host in plan.hosts]
    special = {name: value for name, value in process.env.items() if _ALWAYS_SPECIAL.fullmatch(name)}
    context = {
        "plan": plan,
        "process": replace(process, env={name: value for name, value in process.env.items() if name not in special}),
        "special_env": [Expanding(f"{name}={value}") for name, value in special.items() if value is not None],
        "vars": {**plan.inventory.vars, **plan.inventory.hosts[process.host].vars},
        "argv": words,
        "launching": argv is None,
        "profiles": argv is None and plan.inventory.profiling and process.engine == "vllm",
        "uses": used,
        "address": address,
        "address_is_name": not is_ip(address),
        "alone": all(other == address or is_loopback(other) for other in addresses),
        "cluster": ",".join(dict.fromkeys(["localhost", "127.0.0.1", *addresses])),
        "vendor_scripts": [choices.split("|") for choices in HARDWARE[process.hardware].scripts],
        "checkouts": engine.checkouts,
        "refused_checkout": engine.refused_checkout,
        "library_path": _library_path(process),
        "proxy_script": process.proxy_script if "FLEET_PROXY_DIR" in used else None,
    }
    own = plan.inventory.templates.launch
    if own is None or process.kind == "gateway":
        return _environment(None).get_template(TEMPLATE).render(context)
    source = read_text(Path(own))
    try:
        return _environment(Path(own).parent).from_string(source).render(context)
    except Exception as error:  # a template is the user's program, and can fail in any way
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == "<template>"]
        line = getattr(error, "lineno", None) or (frames[-1].lineno if frames else 1)
        problem = f"{own}:{line}: {type(error).__name__}: {error}"
        raise BadInput(problem, fix="Mend the template. docs/inventory.md lists its variables and blocks.") from None


def _library_path(process: Process) -> str | None:
    """LD_LIBRARY_PATH with the hardware's folders at its end, unless `env` unsets it."""
    folders = HARDWARE[process.hardware].library_folders
    in_container = process.image or process.existing_container
    if not (folders and in_container) or process.env.get("LD_LIBRARY_PATH", "") is None:
        return None
    return ":".join(["$LD_LIBRARY_PATH", *folders])


def own_template(plan: Plan) -> str:
    """For the fingerprint: the text of the user's template, the files that it includes, and the variables."""
    own, hosts = plan.inventory.templates.launch, plan.inventory.hosts.values()
    if own is None:
        return ""
    text = read_text(Path(own))
    named = (
        Path(own).parent / name for name in re.findall(r"""(?:include|extends|import|from) +["'](.+?)["']""", text)
    )
    parts = [text, *(read_text(path) for path in named if path.is_file())]
    variables = [plan.inventory.vars, *(host.vars for host in hosts if host.vars)]
    return as_json([parts, variables if any("vars" in part for part in parts) else None])


@cache
def _environment(folder: Path | None) -> Environment:
    from jinja2 import FileSystemLoader, StrictUndefined
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    environment = ImmutableSandboxedEnvironment(
        # Ours come first, so that a template of the same name can extend ours.
        loader=FileSystemLoader([shipped("templates"), *([folder] if folder else [])]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"quote": quoted, "path": lambda path: quoted(from_home(path)), "words": _lines}
    environment.globals["export"] = export
    return environment


def quoted(word: object) -> str:
    """One word for bash."""
    if isinstance(word, ShellWords):
        return word
    if isinstance(word, Expanding):
        return f'"{_expanding(word)}"'
    text = str(word)
    # In single quotes these characters look like a mistake, to a reader and to shellcheck.
    return f'"{_escaped(text)}"' if re.search(r"[$`\\']", text) else shlex.quote(text)


def export(name: str, value: str | None) -> str:
    """The line that sets a variable. In a list of paths, an empty `$NAME` is dropped along with its colon."""
    if value is None:
        return f"unset {name}"
    line = _assignment(name, value)
    return f"unset {name}; {line}" if _SPECIAL_UNTIL_UNSET.fullmatch(name) else line


def _assignment(name: str, value: str) -> str:
    if not any(found[1] or found[2] for found in _DOLLAR.finditer(value)):
        return f"export {name}={quoted(value.replace('$$', '$'))}"
    parts = value.split(":")
    lone = [(found[1] or found[2]) if (found := _DOLLAR.fullmatch(part)) else None for part in parts]
    if len(parts) > 1 and all(lone):
        joined = "".join(f"${{{variable}:+:${variable}}}" for variable in lone)
        return f'{name}="{joined}"; export {name}="${{{name}#:}}"'
    anchor = lone.index(None) if None in lone else 0
    text = "".join(f"${{{variable}:+${variable}:}}" for variable in lone[:anchor]) + _expanding(parts[anchor])
    for part, variable in zip(parts[anchor + 1 :], lone[anchor + 1 :], strict=True):
        text += f"${{{variable}:+:${variable}}}" if variable else f":{_expanding(part)}"
    return f'export {name}="{text}"'


def _escaped(text: str) -> str:
    escaped = re.sub(r'([$`"\\])', r"\\\1", text)
    # In a GBK locale, bash would read a backslash as the second half of the character before it.
    return re.sub(r"(?<=[^\x00-\x7f])\\", r'""\\', escaped)


def _expanding(text: str) -> str:
    result, end = "", 0
    for found in _DOLLAR.finditer(text):
        name = found[1] or found[2]
        before = text[end : found.start()]
        result += _escaped(before) + f"${{{name}:-}}" if name else _escaped(before + "$")
        end = found.end()
    return result + _escaped(text[end:])


def _lines(argv: Sequence[str]) -> str:
    """A command line with each flag on a line of its own."""
    return "".join((" \\\n  " if word.startswith("--") else " ") + quoted(word) for word in argv).lstrip()
