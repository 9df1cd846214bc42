"""Reads an engine's /metrics page."""

from __future__ import annotations

from collections.abc import Collection


def totals(page: bytes, names: Collection[str]) -> dict[str, float]:
    """Each of these metrics that the page has, summed over its labels. A counter's name is given without `_total`."""
    return totals_by("", page, names).get("", {})


def totals_by(label: str, page: bytes, names: Collection[str]) -> dict[str, dict[str, float]]:
    """The same for each value of one label. Samples that lack it are under the empty text."""
    from prometheus_client.parser import text_string_to_metric_families  # slow to import, and few verbs need it

    # A page has thousands of lines, and the proof reads it before every request.
    lines = [line for line in page.decode(errors="replace").splitlines() if line.startswith(tuple(names))]
    found: dict[str, dict[str, float]] = {}
    try:
        for family in text_string_to_metric_families("\n".join(lines)):
            for sample in family.samples:
                name = sample.name.removesuffix("_total")
                if name in names:
                    sums = found.setdefault(sample.labels.get(label, ""), {})
                    sums[name] = sums.get(name, 0) + sample.value
    except ValueError:  # a page that was cut off is no evidence
        return {}
    return found
