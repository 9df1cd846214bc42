"""Which revisions to keep, and which to go back to. Pure."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from fleet.remote.revisions.types import Summary

KEPT_REVISIONS = 10
KEPT_BYTES = 32 * 2**20


def to_keep(summaries: Mapping[int, Summary], sizes: Mapping[int, int], in_use: Collection[int]) -> set[int]:
    """The newest that fit the limits, after those that must stay.

    The highest number stays, so that it is never given out again. So do the last two that were verified, and the last
    two that were at least ready: one of a pair may be the current one, and the other is then the way back.
    A sweep's trials come last, so that they do not push the user's own revisions out.
    """
    newest_first = sorted(summaries, key=lambda number: (not summaries[number].get("trial"), number), reverse=True)
    verified = [number for number in newest_first if summaries[number]["outcome"] == "verified"]
    worked = [number for number in newest_first if summaries[number]["outcome"] != "launched"]
    kept = {*in_use, *sorted(sizes)[-1:], *verified[:2], *worked[:2]}
    for number in newest_first:
        more = kept | {number}
        if len(more) > KEPT_REVISIONS or sum(sizes.get(each, 0) for each in more) > KEPT_BYTES:
            break
        kept = more
    return kept


def ways_back(summaries: Mapping[int, Summary], current: int, needs_proof: bool) -> list[int]:
    """The candidates for a `rollback` without a number, best first.

    A rollback stands in the place of the revision that it restored. So a second rollback goes further back, and never
    returns to what the first one left. A revision that was only ready counts if the current one asks for no proof.
    Otherwise it comes after all that were verified. A sweep's trial is no way back.
    """
    restored = summaries[current]["restores"] if current in summaries else None
    earlier = [number for number in sorted(summaries, reverse=True) if number < (restored or current)]
    own = [number for number in earlier if not summaries[number].get("trial")]
    worked = [number for number in own if summaries[number]["outcome"] != "launched"]
    return sorted(worked, key=lambda number: needs_proof and summaries[number]["outcome"] != "verified")
