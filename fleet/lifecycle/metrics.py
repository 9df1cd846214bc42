"""Reads an engine's /metrics page."""

from __future__ import annotations

from collections.abc import Collection


def totals(page: bytes, names: Collection[str]) -> dict[str, float]:
    """Each of these metrics that the page has, summed over its labels. A counter's name is given without `_total`."""
    return totals_by("", page, names).get("", {})


def totals_by(label: str, page: bytes, names: Collection[str]) -> dict[str, dict[str, float]]:
    """The same for each value of one label. Samples that lack it are under the empty text."""
    found: dict[str, dict[str, float]] = {}
    for name, labels, value in samples(page, names):
        sums = found.setdefault(labels.get(label, ""), {})
        sums[name] = sums.get(name, 0) + value
    return found


def samples(page: bytes, names: Collection[str]) -> list[tuple[str, dict[str, str], float]]:
    """The name, labels and value of each sample of these metrics."""
    from prometheus_client.parser import text_string_to_metric_families  # slow to import, and few verbs need it

    # A page has thousands of lines, and the proof reads it before every request.
    lines = [line for line in page.decode(errors="replace").splitlines() if line.startswith(tuple(names))]
    try:
        found = [sample for family in text_string_to_metric_families("\n".join(lines)) for sample in family.samples]
    except ValueError:  # a page that was cut off is no evidence
        return []
    named = ((sample.name.removesuffix("_total"), sample.labels, sample.value) for sample in found)
    return [sample for sample in named if sample[0] in names]
