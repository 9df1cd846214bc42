"""fleet ask: one chat message."""

from __future__ import annotations

from typing import Annotated

import typer

import fleet
from fleet.cli.common import Json, Name, Which, print_json, warn
from fleet.text import plain


def command(
    text: Annotated[str, typer.Argument(metavar="TEXT")],
    which: Which = None,
    name: Name = None,
    image: Annotated[str | None, typer.Option(help="A local file, a URL, or file:///PATH on the server.")] = None,
    max_tokens: Annotated[int | None, typer.Option(min=1, help="The longest reply.")] = None,
    temperature: Annotated[float | None, typer.Option(min=0, help="0 always takes the likeliest token.")] = None,
    seed: Annotated[int | None, typer.Option(help="The same seed draws the same tokens.")] = None,
    as_json: Json = False,
) -> None:
    """Send a chat message and stream the reply."""
    with fleet.find(which, name=name, on_event=warn) as deployment:
        pieces = deployment.ask(text, image=image, max_tokens=max_tokens, temperature=temperature, seed=seed)
        if as_json:
            print_json({"text": "".join(pieces)})
            return
        for piece in pieces:
            print(plain(piece), end="", flush=True)
        print()
