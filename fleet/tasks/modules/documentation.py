"""A module's options, from its documentation, so that a wrong one is found before anything runs."""

from __future__ import annotations

import ast
import functools
from pathlib import Path
from typing import Any

from fleet.playbook.options import as_list
from fleet.tasks.modules.finding import BUILTIN, Module, core_folder, parsed


@functools.cache
def options_of(module: Module) -> tuple[str, ...] | None:
    """With their aliases. None where the documentation cannot be read, and the module alone judges."""
    documents = [_documents(module.path).get("DOCUMENTATION", {})]
    for name in as_list(documents[0].get("extends_documentation_fragment")):
        documents.append(_fragment(str(name), module))
    if not all(documents):
        return None
    options = [pair for document in documents for pair in (document.get("options") or {}).items()]
    return tuple(str(word) for name, about in options for word in (name, *as_list((about or {}).get("aliases"))))


def _fragment(name: str, module: Module) -> dict[str, Any]:
    """[COLLECTION.]FILE[.SECTION]"""
    parts = name.split(".")
    collection, (file, *section) = (".".join(parts[:2]), parts[2:]) if len(parts) > 2 else (BUILTIN, parts)
    top = core_folder() if collection == BUILTIN else module.search.paths.collection(collection)
    path = top / f"plugins/doc_fragments/{file}.py" if top else None
    return _documents(path).get("".join(section).upper() or "DOCUMENTATION", {}) if path and path.is_file() else {}


@functools.cache
def _documents(path: Path) -> dict[str, dict[str, Any]]:
    """The YAML in each of the file's text constants. The file is parsed, and never run."""
    try:
        body = ast.parse(path.read_bytes()).body
    except (SyntaxError, ValueError):
        return {}
    statements = [one for node in body for one in (node.body if isinstance(node, ast.ClassDef) else [node])]
    return {
        node.targets[0].id: parsed(node.value.value)
        for node in statements
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)
        if node.targets[0].id not in ("EXAMPLES", "RETURN")
        if isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)
    }
