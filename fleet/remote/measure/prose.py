"""Everyday English, as much as is needed. Random tokens would not do: speculation depends on the text."""

from __future__ import annotations

import random
import re

_SENTENCES = """\
The {worker} reached the {place} {time} and found the door already open.
Nobody at the {place} could say who had left the {quality} {thing} behind.
After {number} days of {weather}, the road to the {place} was closed again.
A {quality} {thing} stood near the window, and the {worker} {looked} it for a long while.
It took the {worker} almost {number} hours to {verb} the {thing}.
The {worker} explained that the {thing} had been {done} {time}.
Most people who visit the {place} never notice the {quality} {thing} by the stairs.
Because of the {weather}, the {worker} decided to stay at the {place} until {day}.
On {day} the {worker} wrote a short letter about the {topic} of the {place}.
There were {number} people waiting outside the {place} when the {weather} began.
If the {thing} is not {done} by {day}, the {worker} will have to start over.
The {worker} had learned to {verb} a {thing} from an older {worker}.
What surprised everyone was how {quality} the {place} looked {time}.
A report on the {topic} of the {place} ran to more than {number} pages.
The {worker} {looked} the {thing}, shook their head, and went back to the {place}.
Few things are harder to {verb} than a {quality} {thing}.
By {day} the {weather} had passed, and work at the {place} went on as before.
"Could you {verb} this {thing} for me?" asked the {worker}.
"We tried that {time}," said the {worker}, "and it only made the {thing} worse."
The path from the {place} to the {place} is about {number} minutes on foot.
Every {day}, the {worker} and the {worker} meet to discuss the {topic} of the town.
Although the {thing} seemed {quality}, it had been {done} with great care.
The first {thing} was {done} at the {place}, long before anyone thought about its {topic}.
Some say that the {weather} is to blame, but the {worker} does not agree.
To {verb} a {thing} properly, you need patience and a {quality} {thing}.
The {worker} counted {number} boxes, and each of them held a {thing}.
Not much is known about the {topic} of the {quality} {place} across the river.
When the {worker} returned {time}, the {thing} was no longer there.
The children {looked} the {quality} {thing} and asked what it was for.
In the end they agreed to {verb} the {thing} and to share the cost.
Visitors often ask why the {place} is so {quality} in this season.
One {worker} remembers a year when the {weather} lasted for {number} days.
"""
_CHOICES = {
    "worker": "baker, carpenter, doctor, driver, farmer, gardener, librarian, mechanic, nurse, painter, pilot, "
    "sailor, student, tailor, teacher, writer",
    "place": "bakery, bridge, factory, farm, garden, harbour, hospital, hotel, library, market, mill, museum, school, "
    "station, theatre, workshop",
    "thing": "basket, bicycle, blanket, boat, camera, chair, clock, drum, kettle, ladder, lamp, map, mirror, piano, "
    "radio, table",
    "quality": "bright, broken, curious, dark, dusty, famous, heavy, large, narrow, plain, quiet, simple, small, "
    "strange, useful, wooden",
    "time": "at dawn, at noon, before breakfast, last winter, late at night, that evening, in the spring, years ago",
    "weather": "cold, fog, frost, heat, rain, snow, storm, wind",
    "verb": "build, carry, clean, describe, draw, measure, move, paint, repair, replace, sell, test",
    "done": "built, checked, cleaned, delivered, found, moved, painted, repaired, sold, tested",
    "looked": "admired, examined, noticed, studied, watched",
    "topic": "cost, design, future, history, origin, purpose, safety, value",
    "day": "Monday, Tuesday, Wednesday, Thursday, Friday, Saturday, Sunday",
    "number": "two, three, four, five, six, seven, eight, nine, ten, twelve, twenty, forty",
}
_OPTIONS = {slot: text.split(", ") for slot, text in _CHOICES.items()}
_PATTERNS = _SENTENCES.splitlines()
_SLOT = re.compile(r"\{(\w+)\}")


def prose(words: int, seed: str) -> str:
    """Exactly this many words. The same seed gives the same text on every Python, as only `random()` is used."""
    draw = random.Random(seed).random

    def one_of(options: list[str]) -> str:
        return options[int(draw() * len(options))]

    text: list[str] = []
    while len(text) < words:
        text += _SLOT.sub(lambda slot: one_of(_OPTIONS[slot.group(1)]), one_of(_PATTERNS)).split()
    return " ".join(text[:words])
