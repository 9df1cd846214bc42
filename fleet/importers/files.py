"""Reads the user's files, tells their formats apart, and hands each to its reader."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from fleet.errors import BadInput
from fleet.importers.blocks import Block, fenced, has_fences, unfenced
from fleet.importers.model import Note, Place, Source
from fleet.importers.motor import read_motor
from fleet.importers.recipes import is_recipe, read_recipe
from fleet.importers.scripts import Reader, nothing_launched
from fleet.importers.tables import Table, read_json, read_yaml
from fleet.text import plain, read_text

_MENTIONED = re.compile(r"^[ \t]*(?:source|\.|bash|sh)[ \t]+(?:\./|.?\$.{1,80}/)?([\w.-]+\.(?:sh|env))\b", re.M)


def read_files(paths: Sequence[Path]) -> list[Source]:
    """Every deployment that these files hold."""
    texts = {str(path): plain(read_text(path)) for path in paths}
    formats = {file: _format(file, text) for file, text in texts.items()}
    kinds = {kind for kind in formats.values() if kind in ("motor", "recipe")}
    if kinds and len(set(formats.values())) > 1:
        listed = "\n".join(f"{file}: {kind}" for file, kind in formats.items())
        raise BadInput("these files are of different kinds", evidence=listed, fix="Import each kind on its own.")
    if "recipe" in kinds:
        return [read_recipe(read_yaml(text, file)) for file, text in texts.items()]
    if "motor" in kinds:
        return _motor([read_json(text, file) for file, text in texts.items()])
    return _shell(texts, formats)


def _format(file: str, text: str) -> str:
    suffix = Path(file).suffix.lower()
    if suffix == ".py" or re.match(r"#!.*python", text):
        return "Python"
    if suffix in (".sh", ".bash", ".env") or text.startswith("#!"):
        return "shell"
    if suffix in (".md", ".mdx", ".markdown") or has_fences(text):
        return "Markdown" if has_fences(text) else "text"
    if suffix == ".json" or (text.lstrip().startswith("{") and "motor_" in text):
        return "motor"
    return "recipe" if is_recipe(text) else "text"


def _motor(tables: list[Table]) -> list[Source]:
    for table in tables:
        if not any(key.startswith("motor_") for key in table.data()):
            raise table.error("is not MindIE-Motor's", "The JSON that fleet reads is user_config.json and env.json.")
    configs = [table for table in tables if "motor_deploy_config" in table.data()]
    envs = [table for table in tables if "motor_deploy_config" not in table.data()]
    if not configs or len(envs) > 1:
        raise envs[-1].error("holds only variables", "Give one user_config.json with one env.json.")
    sources = []
    for config in configs:
        path = Path(config.place.file)
        beside = path.with_name(path.name.replace("user_config", "env") if "user_config" in path.name else "env.json")
        found = not envs and beside.is_file()
        if envs:
            env = envs[0]
        elif found:
            env = read_json(read_text(beside), str(beside))
        else:
            env = Table({}, config.places)
        sources.append(source := read_motor(config, env))
        if not envs:
            reason = "read because it lies beside this file" if found else "not given, so no variables are set"
            source.notes.append(Note(config.place, "guess", beside.name if found else "env.json", reason))
    return sources


def _shell(texts: dict[str, str], formats: dict[str, str]) -> list[Source]:
    scripts, blocks, notes = [], [], []
    for file, text in texts.items():
        start = Place(file, 1)
        found = {"Markdown": fenced, "text": unfenced}.get(formats[file], lambda *_: [])(text, file)
        if formats[file] == "Python":
            notes.append(Note(start, "left", Path(file).name, "Python is not read; upstream's launcher is built in"))
        elif formats[file] == "shell" or [block.text for block in found] == [text]:
            scripts.append(Block(text, start))
        else:
            blocks += found
    for script in list(scripts):
        names = _MENTIONED.findall(script.text)
        if "launch_online_dp" in script.text:
            names.append("run_dp_template.sh")
        for name in names:
            beside = Path(script.place.file).with_name(name)
            if all(Path(other.place.file).name != name for other in scripts) and beside.is_file():
                scripts.append(Block(plain(read_text(beside)), Place(str(beside), 1)))
                notes.append(Note(script.place, "guess", name, "read because it lies beside the script that needs it"))
    if not scripts and not blocks:
        raise nothing_launched(", ".join(texts))
    sources = Reader(scripts, blocks).sources()
    for source in sources:
        source.notes += notes
        source.hints = " ".join(texts.values()).replace(" > ", " ")
    return sources
