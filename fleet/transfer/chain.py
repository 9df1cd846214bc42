"""Who pulls from whom. Pure: the caller holds a lock, and gives the time.

A member pulls only from one that stands before it, so there are no circles. A supplier of None is the source itself,
through the controller's SSH channel.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from fleet.remote.transfer.chunks import CHUNK

MAX_FAILURES = 3  # each can cost a timeout, so after these a member uses the SSH channel
MAX_TRIES = 3  # of one faster host: a pause of the disk can spoil a try
REVIEW_SECONDS = 3
LAG_BYTES = 32 * CHUNK  # far more than a healthy hop has in flight
SLOWER = 0.5
BETTER = 1.5
STALLED_REVIEWS = 10
# Only a try shows whether the head of the chain or the source is the limit. Its bytes leave the source twice.
WORTH_A_TRY_SECONDS = 20 * REVIEW_SECONDS


@dataclass(eq=False)
class Member:
    key: str
    total: int = 0  # the bytes that it has to fetch or compare
    listens: bool = True
    dials: bool = True
    done: int = 0
    is_whole: bool = False
    supplier: Member | None = None
    rate: float = 0  # bytes a second at the last review
    failures: int = 0
    is_suspect: bool = False  # someone could not pull from it
    done_at_review: int = 0
    stalls: int = 0  # reviews in a row without progress
    tried: list[Member | None] = field(default_factory=list)


@dataclass(frozen=True)
class _Trial:
    member: Member
    before: Member | None
    instead: Member | None
    rate: float


class Chain:
    def __init__(self, now: float) -> None:
        self.members: list[Member] = []
        self._reviewed = now
        self._trial: _Trial | None = None

    def add(self, member: Member) -> None:
        self.members.append(member)
        member.supplier = self._nearest(member)

    def failed(self, member: Member, supplier: Member) -> None:
        """The fault may be on either side, so those that pull from the supplier with success go on."""
        supplier.is_suspect = True
        member.failures += 1
        member.supplier = self._nearest(member)

    def drop(self, gone: Member) -> None:
        gone.is_suspect, gone.rate, gone.total = True, 0, 0
        for member in self.members:
            if member.supplier is gone:
                member.supplier = self._nearest(member)

    def review(self, now: float) -> None:
        """Let one member try to go round a slow supplier, and keep that way if it is better."""
        seconds = now - self._reviewed
        if seconds < REVIEW_SECONDS:
            return
        self._reviewed = now
        for member in self.members:
            member.rate = (member.done - member.done_at_review) / seconds
            member.stalls = 0 if member.rate else member.stalls + 1
            member.done_at_review = member.done
        if self._trial:
            self._judge(self._trial)
            self._trial = None
            return
        detours = filter(None, map(self._detour, self.members))
        self._trial = min(detours, key=lambda trial: len(trial.member.tried), default=None)
        if self._trial:
            self._trial.member.supplier = self._trial.instead
            self._trial.member.tried.append(self._trial.instead)

    def _judge(self, trial: _Trial) -> None:
        member = trial.member
        may_go_back = member.supplier is trial.instead and not (trial.before and trial.before.is_suspect)
        if may_go_back and member.rate <= BETTER * trial.rate:
            member.supplier = trial.before

    def _detour(self, member: Member) -> _Trial | None:
        supplier, left = member.supplier, member.total - member.done
        if supplier is None or member.is_whole or left <= member.rate * REVIEW_SECONDS:
            return None
        further_up = self._usable(before=supplier)
        ahead = [one for one in further_up if one.done - member.done > LAG_BYTES]
        faster = [one for one in ahead if one.is_whole or member.rate < SLOWER * one.rate]
        is_head = not supplier.is_whole and not any(one.total for one in further_up)
        if faster:
            instead: Member | None = faster[-1]
        elif is_head and (left > member.rate * WORTH_A_TRY_SECONDS > 0 or member.stalls >= STALLED_REVIEWS):
            instead = supplier.supplier
        else:
            return None
        tries = MAX_TRIES if faster else 1
        return _Trial(member, supplier, instead, member.rate) if member.tried.count(instead) < tries else None

    def _nearest(self, member: Member) -> Member | None:
        usable = self._usable(before=member)
        return usable[-1] if usable and member.dials and member.failures < MAX_FAILURES else None

    def _usable(self, before: Member) -> list[Member]:
        return [one for one in self.members[: self.members.index(before)] if one.listens and not one.is_suspect]
