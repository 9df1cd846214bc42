"""Shell scripts and tutorials to deployments: follow each piece of shell, then see which launches belong together."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from fleet.errors import BadInput
from fleet.importers import launcher
from fleet.importers.blocks import TAB, Block
from fleet.importers.hardware import named_in
from fleet.importers.model import Note, ParsedLaunch, Source, is_address
from fleet.importers.servers import Instance, gather, read_server
from fleet.importers.shell.flow import LAUNCHES, follow
from fleet.importers.shell.state import Budget, Run
from fleet.importers.shell.syntax import Script, parse

MAX_BLOCKS = 1000
_SETS_UP = re.compile(
    r"^[ \t]*((export|unset|source|alias) |\w+(=|\(\))|(sudo )?(docker (run|pull)|sysctl)|git clone|.*governor)", re.M
)


@dataclass(eq=False)
class Piece:
    """A whole script, or one block of a tutorial."""

    block: Block
    script: Script
    tutorial: bool
    launches: bool = False
    before: list[Piece] = field(default_factory=list)  # the settings and containers that it relies on
    notes: set[Note] = field(default_factory=set)


class Reader:
    def __init__(self, scripts: list[Block], blocks: list[Block]) -> None:
        if len(blocks) > MAX_BLOCKS:
            raise BadInput(f"{blocks[0].place.file}: more than {MAX_BLOCKS} blocks of shell", fix="Import a part.")
        pieces = [Piece(block, parse(block.text, block.place), False) for block in scripts]
        pieces += [Piece(block, parse(block.text, block.place), True) for block in blocks]
        self.files = {posixpath.normpath(p.block.place.file): p.script for p in pieces if not p.tutorial}
        self.budget = Budget()
        self.origin: dict[ParsedLaunch, Piece] = {}
        called: set[Script] = set()
        for piece in pieces:
            run = follow([piece.script], Run(self.files, self.budget, piece.tutorial))
            piece.launches, piece.notes = bool(run.launches), run.notes
            called |= set() if piece.script in called else run.scripts - {piece.script}
        self.pieces = [piece for piece in pieces if piece.script not in called]

    def sources(self) -> list[Source]:
        launching = [piece for piece in self.pieces if piece.launches]
        for piece in self.pieces:
            for user in [] if piece.launches else _users(piece, launching):
                user.before.append(piece)
        guesses: list[Note] = []
        launches = self._expanded([launch for piece in launching for launch in self._follow(piece, ())], guesses)
        groups = _deployments(gather(launches), self.origin)
        if not groups:
            raise self._nothing_launched()
        return [self._source(group, guesses) for group in groups]

    def _follow(self, piece: Piece, arguments: Sequence[str]) -> list[ParsedLaunch]:
        scripts = [part.script for part in (*piece.before, piece)]
        run = follow(scripts, Run(self.files, self.budget, piece.tutorial), arguments)
        piece.notes = run.notes
        for launch in run.launches:
            launch.title = piece.block.title or piece.block.place.file
            self.origin[launch] = piece
        return run.launches

    def _expanded(self, launches: list[ParsedLaunch], guesses: list[Note]) -> list[ParsedLaunch]:
        """The launches, with templates and the calls of launch_online_dp.py after them replaced by their ranks."""
        servers = [read_server(launch) for launch in launches]
        done: list[ParsedLaunch] = []
        templates, calls = [], []
        for server, following in zip(servers, [*servers[1:], None], strict=False):
            piece = self.origin[server.launch]
            if launcher.is_template(server):
                templates.append(launcher.Template(server, partial(self._follow, piece)))
            elif server.program.family == "launcher":
                calls.append(server)
            else:
                done.append(server.launch)
            goes_on = following and (
                following.program.family == "launcher" or (launcher.is_template(following) and not calls)
            )
            if templates and not (following and (goes_on or not piece.tutorial)):
                done += launcher.expand(templates, calls, guesses)
                templates, calls = [], []
        for call in calls:
            reason = "its template is missing: import run_dp_template.sh too"
            self.origin[call.launch].notes.add(Note(call.launch.place, "left", call.program.name, reason))
        return done

    def _source(self, group: list[Instance], guesses: list[Note]) -> Source:
        launches = [server.launch for instance in group for server in instance.servers]
        involved = [*launches, *(launch.caller for launch in launches if launch.caller)]
        own = {self.origin[launch] for launch in involved if launch in self.origin}
        notes = {note for piece in own for note in piece.notes}
        notes.update(note for note in guesses if note.place in {launch.place for launch in involved})
        notes.update(self._unused({part for piece in own for part in (piece, *piece.before)}))
        others = {launch.place for launch, piece in self.origin.items() if piece in own}
        others -= {launch.place for launch in involved}
        notes.update(Note(place, "left", "", "this launch is not part of this deployment") for place in others)
        engines = [launch for launch in launches if read_server(launch).is_engine] or launches
        return Source(_title(engines, self.origin), launches, sorted(notes))

    def _unused(self, used: set[Piece]) -> list[Note]:
        """One note a file for the blocks that belong elsewhere."""
        spans: dict[str, list[Block]] = {}
        for piece in self.pieces:
            if piece not in used:
                spans.setdefault(piece.block.place.file, []).append(piece.block)
        notes = []
        for blocks in spans.values():
            lines = (f"{b.place.line}-{b.place.line + b.text.rstrip().count(chr(10))}" for b in blocks)
            notes.append(Note(blocks[0].place, "left", "", f"lines {', '.join(lines)} are not part of this deployment"))
        return notes

    def _nothing_launched(self) -> BadInput:
        shell = [piece for piece in self.pieces if LAUNCHES.search(piece.block.text) and "</" not in piece.block.text]
        notes = sorted(note for piece in shell for note in piece.notes)
        for note in notes:
            if note.reason == "not valid shell" or "template" in note.reason:
                return BadInput(f"{note.place}: {note.reason}", evidence=note.subject[:200], fix="Mend that and retry.")
        files = ", ".join(dict.fromkeys(piece.block.place.file for piece in self.pieces))
        return nothing_launched(files)


def nothing_launched(files: str) -> BadInput:
    return BadInput(
        f"{files}: found nothing that starts a server",
        fix="fleet reads shell that runs vLLM, SGLang or a proxy, Motor's user_config.json, and vllm-ascend recipes.",
    )


def _users(piece: Piece, launching: list[Piece]) -> list[Piece]:
    """The launches that rely on a piece which launches nothing: the later ones in the nearest section with any."""
    if not piece.tutorial:
        return launching
    if not _SETS_UP.search(piece.block.text):
        return []
    sections = piece.block.sections
    near = [other for other in launching if other.block.place.file == piece.block.place.file]
    for depth in range(len(sections), -1, -1):
        if inside := [other for other in near if other.block.sections[:depth] == sections[:depth]]:
            later = [other for other in inside if other.block.place > piece.block.place]
            tab = named_in(" > ".join(section.title for section in sections if section.level >= TAB))
            fitting = [other for other in later if not tab or named_in(other.block.title) in (None, tab)]
            return later if "docker run" in piece.block.text and not fitting else fitting
    return []


def _deployments(instances: list[Instance], origin: dict[ParsedLaunch, Piece]) -> list[list[Instance]]:
    def piece(instance: Instance) -> Piece:
        return origin[instance.first.launch]

    groups: list[list[Instance]] = []
    for instance in (instance for instance in instances if instance.first.is_engine):
        # Tabs may give prefill for each kind of hardware, and only then decode for each.
        waiting = [group for group in groups[-4:-1] if (group[-1].kind, instance.kind) == ("prefill", "decode")]
        takers = (
            group for group in [*groups[-1:], *waiting] if _belongs(instance, group, piece(instance), piece(group[-1]))
        )
        if taker := next(takers, None):
            taker.append(instance)
        else:
            groups.append([instance])
    for instance in (instance for instance in instances if not instance.first.is_engine):
        if served := _served_by(instance, groups, origin):
            for group in served:
                group.append(instance)
        elif not piece(instance).tutorial or not groups:
            groups.append([instance])
    return groups


def _belongs(instance: Instance, group: list[Instance], piece: Piece, last: Piece) -> bool:
    kinds, first = [member.kind for member in group], instance.first
    if first.program.family != group[0].first.program.family:
        return False
    if "serve" in (instance.kind, kinds[-1]) and kinds[-1] != "encode":
        # They are replicas if one script or block starts them, or if they can be told apart. If not, alternatives.
        apart = all(_apart(instance, member) for member in group)
        return set(kinds) == {instance.kind} and apart and (piece is last or not piece.tutorial)
    if not piece.tutorial:
        return True
    order = list(dict.fromkeys(kinds))
    hardware = {named_in(first.launch.title), named_in(group[0].first.launch.title)} - {None}
    return instance.kind not in order[:-1] and len(hardware) < 2


def _apart(one: Instance, other: Instance) -> bool:
    a, b = one.first, other.first
    if a.host != b.host and ((is_address(a.host) and is_address(b.host)) or (a.launch.host and b.launch.host)):
        return True
    return (
        bool(a.devices and b.devices)
        and not set(a.devices) & set(b.devices)
        and a.flags.get("port") != b.flags.get("port")
    )


def _served_by(
    front: Instance, groups: list[list[Instance]], origin: dict[ParsedLaunch, Piece]
) -> list[list[Instance]]:
    """The deployments that a proxy or helper goes with: of those that it fits, the nearest on the page."""
    launch, piece = front.first.launch, origin[front.first.launch]
    if front.kind == "helper":
        return [group for group in groups if not piece.tutorial or "Store" in str(group[0].first.flags)]
    scores = {}
    for index, group in enumerate(groups):
        first = group[0].first
        kinds = {member.kind for member in group}
        splits = bool(front.first.flags.keys() & {"prefill", "prefiller-hosts"})
        fits = kinds >= {"prefill", "decode"} or ("serve" in kinds and not splits)
        hardware = {named_in(launch.title), named_in(first.launch.title)} - {None}
        if fits and len(hardware) < 2 and "proxy" not in kinds:
            near = len(set(piece.block.sections) & set(origin[first.launch].block.sections))
            same_flow = ("Layerwise" in str(first.flags)) == ("layerwise" in front.first.program.name)
            scores[index] = near, first.launch.place < launch.place, same_flow
    return [groups[index] for index, score in scores.items() if score == max(scores.values())]


def _title(launches: list[ParsedLaunch], origin: dict[ParsedLaunch, Piece]) -> str:
    """The titles that its launches share, or their files."""
    blocks = [origin[launch].block for launch in launches]
    shared = [section.title for section in blocks[0].sections if all(section in b.sections for b in blocks)]
    caption = blocks[0].caption[:60] if len(set(blocks)) == 1 and not shared else ""
    return " > ".join(shared[-2:]) or caption or ", ".join(dict.fromkeys(b.place.file for b in blocks))
