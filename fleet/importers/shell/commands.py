"""What each command of a script means for an inventory. Any other is reported."""

from __future__ import annotations

import copy
import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from fleet.importers.model import Docker, ParsedLaunch, as_argument, is_unknown
from fleet.importers.programs import recognise
from fleet.importers.shell import docker
from fleet.importers.shell.state import State
from fleet.importers.shell.syntax import Node, Script, parse
from fleet.inventory.values import Bare

_WRAPPERS = ("nohup", "exec", "setsid", "sudo", "time", "env", "stdbuf", "command")
_LIMITERS = ("numactl", "taskset", "timeout", "nice", "uv", "conda")
_FORK = re.compile(r"(?!.*github\.com/(vllm-project|sgl-project)/).*/(vllm|vllm-ascend|sglang)(\.git)?")
_REASONS = {
    "pkill|killall|kill": "it could end a colleague's job; fleet stops only what it started",
    "echo|printf|cat|tail|ls|clear": "it only prints or writes a file",
    "sleep|wait": "fleet waits for readiness itself",
    "curl|wget": "a request or a download; `fleet ask` sends a request",
    "ulimit": "limits are not part of an inventory; in a container, add --ulimit to container.args",
    "ray": "to run Ray, give it a role with `command` and --block",
    "npu-smi|hccn_tool|ifconfig|ping": "`fleet check` looks at the hosts",
    "mkdir|rm|cp|mv|ln|chmod|touch|sed|apt|apt-get|yum|make|cmake": "it prepares the host; put it in a hook's playbook",
}


@dataclass(frozen=True)
class Command:
    argv: list[str]
    node: Node
    state: State
    enter: Callable[[Script, State], None]
    piped: str  # what `echo` feeds it
    outputs: list[str]  # the files that it is redirected to

    @property
    def name(self) -> str:
        return posixpath.basename(self.argv[0])

    def left(self, reason: str) -> None:
        self.state.run.left(self.node, reason)

    def run_text(self, text: str, state: State) -> None:
        state.run.budget.spend_on_parsing(self.node.place, text)
        self.enter(parse(re.sub(r"⟦(\w+)⟧", r"${\1}", text), self.node.place), state)


def perform(command: Command) -> bool | None:
    """Take what the command means, and give its exit status if that is known."""
    if not command.argv or command.name in ("true", ":", "false"):
        return command.argv != ["false"]
    if recognise(command.argv):
        _launch(command)
    else:
        _HANDLERS.get(command.name, _other)(command)
    return None


def _launch(command: Command) -> None:
    state, place = command.state, command.node.place
    launch = ParsedLaunch(command.argv, state.environment(), place, copy.deepcopy(state.setup), state.host)
    launch.places = dict(state.exported)
    launch.broken = place if command.node.broken else None
    state.run.budget.spend(place, 100 + len(command.argv) // 10)
    state.run.launches.append(launch)
    if any(output not in ("/dev/null", "1", "2") for output in command.outputs):
        state.run.left(replace(command.node, text=f"> {command.outputs[0]}"), "fleet keeps the log: see `fleet logs`")


def _other(command: Command) -> None:
    if script := _find(command, command.argv[0]):
        command.enter(script, _child(command.state, command.argv[1:]))
        return
    known = (reason for names, reason in _REASONS.items() if re.fullmatch(names, command.name))
    command.left(next(known, "not a server or a setting that fleet knows"))


def _find(command: Command, path: str) -> Script | None:
    """The imported script that a path means: the one beside the caller, or else the only one of that name."""
    files, name = command.state.run.files, posixpath.basename(path)
    beside = posixpath.normpath(posixpath.join(posixpath.dirname(command.node.place.file), path))
    named = [script for file, script in files.items() if posixpath.basename(file) == name]
    return files.get(beside) or (named[0] if len(named) == 1 else None)


def _child(state: State, arguments: list[str]) -> State:
    child = state.fork()
    child.arguments, child.functions = arguments, {}
    child.variables = {name: value for name, value in state.variables.items() if name in state.exported}
    return child


def _elsewhere(state: State) -> State:
    """A shell on another host or in a container, which inherits no variables."""
    return replace(state.fork(), variables={}, exported={}, functions={}, arguments=[])


def _unwrap(command: Command) -> None:
    state, rest = command.state, command.argv[1:]
    while rest and (rest[0].startswith("-") or re.match(r"\w+=", rest[0])):
        word, *rest = rest
        if not word.startswith("-"):
            state = state.fork()
            state.export(*word.partition("=")[::2], command.node.place)
        elif word == "-u" and rest:
            command.state.run.left(replace(command.node, text=f"{command.name} -u {rest.pop(0)}"), "not read")
    perform(replace(command, argv=rest, state=state))


def _limited(command: Command) -> None:
    start = next((n for n in range(1, min(len(command.argv), 12)) if recognise(command.argv[n:])), None)
    if start is None:
        _other(command)
        return
    wrapper = replace(command.node, text=" ".join(command.argv[:start]))
    command.state.run.left(wrapper, "to keep it, put it and the program under `entrypoint`")
    perform(replace(command, argv=command.argv[start:]))


def _shell(command: Command) -> None:
    words = command.argv[1:]
    flags = [word for word in words[:3] if re.fullmatch(r"-\w+", word)]
    if any("c" in flag for flag in flags) and words[len(flags) :]:
        command.run_text(words[len(flags)], _child(command.state, []))
    elif words[len(flags) :] and (script := _find(command, words[len(flags)])):
        command.enter(script, _child(command.state, words[len(flags) + 1 :]))
    elif words:
        command.left("not among the imported files")


def _source(command: Command) -> None:
    path, setup = "".join(command.argv[1:2]), command.state.setup
    path = re.sub("^⟦HOME⟧", "~", path)
    if script := _find(command, path):
        command.enter(script, command.state)
    elif not path or is_unknown(path):
        command.left("its path is known only on the host; add it to `source`, or import that file too")
    elif path not in setup.source:
        setup.source.append(path)
        if not path.startswith(("/", "~")):
            command.state.run.guess(command.node, "taken to be on the hosts; import that file too to read its settings")


def _ssh(command: Command) -> None:
    rest = command.argv[1:]
    while rest and rest[0].startswith("-"):
        rest = rest[2 if re.fullmatch("-[oiplJF]", rest[0]) else 1 :]
    if len(rest) < 2:
        command.left("fleet logs in itself")
        return
    command.run_text(" ".join(rest[1:]), replace(_elsewhere(command.state), host=rest[0].rpartition("@")[2]))


def _docker(command: Command) -> None:
    state, verb, place = command.state, "".join(command.argv[1:2]), command.node.place
    if verb == "pull" and command.argv[2:]:
        state.setup.dockers.append(Docker(as_argument(command.argv[-1]), place))
        return
    call = docker.read(command.argv[2:], place) if verb in ("run", "exec") else None
    if call is None:
        command.left("fleet makes and removes its own containers")
        return
    for option in call.dropped:
        state.run.left(replace(command.node, text=f"docker {verb} {option}"), "fleet runs the container its own way")
    interactive = len(call.argv) < 2 or call.argv[0] in ("sleep", "tail")
    inside = state if interactive else _elsewhere(state)
    given = {name: state.environment().get(name) if value is None else value for name, value in call.env.items()}
    if verb == "run":  # the lines that follow are typed inside it, where the host's variables are not
        inside.exported.clear()
        inside.setup.dockers = [*(d for d in state.setup.dockers if interactive and d.keys), call.container]
    elif not inside.setup.dockers:
        inside.setup.dockers = [Docker("", place, {"existing": call.container.image})]
    for name, value in given.items():
        if value is not None:
            inside.export(name, value, place)
    inside.setup.workdir = call.workdir or inside.setup.workdir
    if not interactive and call.argv[0].startswith("--"):
        state.run.guess(command.node, "the image's entry point is taken to be `vllm serve`")
        call.argv[:0] = ["vllm", "serve"]
    if not interactive:
        perform(replace(command, argv=call.argv, state=inside))


def _sysctl(command: Command) -> None:
    settings = re.findall(r"([\w./-]+) ?= ?([^=⟦]+?)(?= [\w./-]+ ?=|$)", " ".join(command.argv[1:])[:2000])
    for name, value in settings:
        command.state.setup.tuning.setdefault("sysctl", {})[name] = Bare(value)
    if not settings:
        command.left("it sets no value")


def _write(command: Command) -> None:
    """`echo VALUE > FILE` and `echo VALUE | tee FILE`."""
    value = command.piped if command.name == "tee" else " ".join(command.argv[1:])
    target = " ".join(command.argv[1:] if command.name == "tee" else command.outputs)
    tuning = command.state.setup.tuning
    if re.fullmatch(r"\w+", value) and "scaling_governor" in target:
        tuning["governor"] = value
    elif value and not is_unknown(value) and (knob := re.fullmatch(r"/proc/sys/([\w/]+)", target)):
        tuning.setdefault("sysctl", {})[knob[1].replace("/", ".")] = Bare(value)
    else:
        command.left("it only prints or writes a file")


def _alias(command: Command) -> None:
    for name, _, text in (word.partition("=") for word in command.argv[1:]):
        command.state.run.budget.spend_on_parsing(command.node.place, text)
        command.state.functions[name] = parse(f'{text} "$@"', command.node.place).tree


def _cpupower(command: Command) -> None:
    if found := re.search(r"frequency-set .*(?:-g|--governor)[ =](\w+)", " ".join(command.argv)):
        command.state.setup.tuning["governor"] = found[1]
    else:
        command.left("it sets no governor")


def _cd(command: Command) -> None:
    folder = "".join(command.argv[1:2])
    if folder.startswith("/") and not is_unknown(folder):
        command.state.setup.workdir = folder
    else:
        command.left("only an absolute folder becomes `workdir`")


def _set(command: Command) -> None:
    if command.argv[1:] in (["-a"], ["+a"]):
        command.state.export_all = command.argv[1] == "-a"
    else:
        command.left("shell options do not reach the server")


def _git(command: Command) -> None:
    """Remembered for a `pip install` of the checkout."""
    text, state = " ".join(command.argv[1:]), command.state
    if (url := re.match(r"clone .*?(\S+(://|@)\S+)", text)) and (not state.run.tutorial or _FORK.fullmatch(url[1])):
        branch = re.search(r" (?:-b|--branch)[ =](\S+)", text)
        state.clone.update(git=url[1], ref=branch[1] if branch else "")
        state.run.guess(command.node, "becomes an entry of `install` if pip installs it")
    elif state.clone and (ref := re.fullmatch(r"checkout (\S+)", text)):
        state.clone["ref"] = ref[1]
    else:
        state.clone.clear()
        command.left("to install from a repository, add it under `install`")


def _pip(command: Command) -> None:
    state, words = command.state, command.argv[1:]
    wanted = [word for word in words[1:] if word not in ("-e", "-v", "-q", "-U", "--upgrade")]
    if words[:1] == ["install"] and state.clone and "." in wanted:
        name = posixpath.basename(state.clone["git"].rstrip("/")).removesuffix(".git")
        state.setup.install[name] = {key: value for key, value in state.clone.items() if value}
        state.clone.clear()
    elif words[:1] == ["install"] and not state.run.tutorial and all(re.match(r"\w|/.*whl$", w) for w in wanted):
        for requirement in wanted:
            name = re.split(r"[^\w-]|-\d", posixpath.basename(requirement))[0]
            state.setup.install[name] = {"pip": requirement}
    else:
        command.left("if the server needs a package that it lacks, add it under `install`")


_HANDLERS: dict[str, Callable[[Command], None]] = {
    **dict.fromkeys(_WRAPPERS, _unwrap),
    **dict.fromkeys(_LIMITERS, _limited),
    **dict.fromkeys(("bash", "sh"), _shell),
    **dict.fromkeys(("source", "."), _source),
    **dict.fromkeys(("echo", "tee"), _write),
    **dict.fromkeys(("pip", "pip3"), _pip),
    "eval": lambda command: command.run_text(" ".join(command.argv[1:]), command.state),
    "alias": _alias,
    "ssh": _ssh,
    "docker": _docker,
    "sysctl": _sysctl,
    "cpupower": _cpupower,
    "cd": _cd,
    "set": _set,
    "git": _git,
}
