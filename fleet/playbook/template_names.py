"""The filters, tests and lookups that a template names, checked when it is read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import jinja2
from jinja2 import nodes

from fleet.errors import suggest
from fleet.playbook.lookups import LOOKUPS


def short_name(name: str) -> str:
    return name.removeprefix("ansible.builtin.")


def check_names(tree: nodes.Template, jinja: jinja2.Environment) -> None:
    """Refuses unknown filters and tests now. Jinja itself notices them only when it runs that part."""
    for node in tree.find_all(nodes.Node):
        for kind, name, known in _names_used(node, jinja):
            if name not in known:
                problem = f"the {kind} '{name}' is not supported\n{suggest(name, known)}"
                raise jinja2.TemplateSyntaxError(problem, node.lineno)


def _names_used(node: nodes.Node, jinja: jinja2.Environment) -> Iterator[tuple[str, str, Iterable[str]]]:
    words = [str(arg.value) if isinstance(arg, nodes.Const) else "" for arg in getattr(node, "args", ())]
    if isinstance(node, nodes.Test):
        node.name = short_name(node.name)
        yield "test", node.name, jinja.tests
    elif isinstance(node, nodes.Filter):
        node.name = short_name(node.name)
        yield "filter", node.name, jinja.filters
        # These filters take the name of another filter, or of a test, as an argument.
        position = {"map": 0, "select": 0, "reject": 0, "selectattr": 1, "rejectattr": 1}.get(node.name)
        if position is not None and position < len(words) and words[position]:
            if node.name == "map":
                yield "filter", words[position], jinja.filters
            else:
                yield "test", words[position], jinja.tests
    elif isinstance(node, nodes.Call) and getattr(node.node, "name", "") in ("lookup", "query", "q") and any(words[:1]):
        yield "lookup", short_name(words[0]), LOOKUPS
