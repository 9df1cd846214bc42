"""One transfer: the targets join a chain, and each pulls from the one before it until it is whole."""

from __future__ import annotations

import contextlib
import itertools
import secrets
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from fleet.errors import FleetError, Unreachable, raise_worst
from fleet.events import Event, Listener
from fleet.remote.transfer import parties
from fleet.remote.transfer.chunks import CHUNK, STREAMS, pump
from fleet.remote.transfer.types import Address, Answer, Ask, Credentials, Joining, Outcome, Progress
from fleet.ssh.threads import side_by_side
from fleet.text import size
from fleet.transfer.bar import Bar
from fleet.transfer.chain import Chain, Member
from fleet.transfer.parties import Party, Source, Target

CHAIN_FROM_BYTES = STREAMS * CHUNK  # less than this is in flight all at once, so a chain would only add hops
HURRY_SECONDS = 2


@dataclass(eq=False)
class Seat:
    """A party's place in the transfer. It exists before the host has answered, so that another can wait for it."""

    target: Target
    key: str
    round: int  # how often it has waited for a host that shares its storage
    member: Member
    listening: Address | None = None
    shares_with: str | None = None  # the key of the seat that fills the same folder
    outcome: Outcome | None = None
    received: int = 0
    is_settled: threading.Event = field(default_factory=threading.Event)

    @property
    def party(self) -> Party:
        return self.target.party


def send(source: Source, targets: Sequence[Target], subject: str, emit: Listener) -> dict[str, Outcome | FleetError]:
    """By host. One that fails holds no other back. A host that shares another's storage gets that one's `written`."""
    by_host = {target.party.host: target for target in targets}
    with Transfer(source, subject, emit, len(targets)) as transfer:
        joined = side_by_side(list(by_host), lambda host: transfer.join(by_host[host]))
        seats = [seat for seat in joined.values() if not isinstance(seat, FleetError)]
        for seat in sorted(seats, key=lambda seat: seat.member.total):  # those that have most go first
            transfer.line_up(seat)

        def deliver(host: str) -> Outcome:
            seat = joined[host]
            if isinstance(seat, FleetError):
                raise seat
            return transfer.deliver(seat)

        return side_by_side(list(by_host), deliver)


class Transfer:
    """Targets may join at any time, each from a thread of its own. All listen until the `with` block ends."""

    def __init__(self, source: Source, subject: str, emit: Listener, targets: int) -> None:
        self._source, self._subject, self._emit = source, subject, emit
        self._id = secrets.token_hex(8)
        self._has_several = targets > 1
        self._credentials: Credentials | None = None
        if source.size >= CHAIN_FROM_BYTES and (self._has_several or source.party.address):
            from fleet.transfer.credentials import new_credentials  # slow to import

            self._credentials = new_credentials()
        self._numbers = itertools.count()
        self._seats: dict[str, Seat] = {}  # by key
        self._chain = Chain(time.monotonic())
        self._lock = threading.Lock()
        self._has_told_of_detour = self._is_over = False

    def __enter__(self) -> Transfer:
        try:
            with self._reading():
                self._origin = self.join(Target(self._source.party, self._source.offer))
        except BaseException as error:
            self.__exit__(None, error)
            raise
        self.line_up(self._origin)
        return self

    def __exit__(self, _: object, error: BaseException | None, *__: object) -> None:
        self._is_over = True
        seats = list(self._seats.values())

        def leave_all() -> None:
            side_by_side(seats, lambda seat: seat.party.caller.call(parties.leave, key=seat.key))

        thread = threading.Thread(target=leave_all, daemon=True)
        thread.start()
        thread.join(HURRY_SECONDS if isinstance(error, KeyboardInterrupt) else None)

    def join(self, target: Target, round: int = 0) -> Seat:
        party, key = target.party, f"{self._id}-{next(self._numbers)}"
        member = Member(key, dials=party.address is not None)
        seat = self._seats[key] = Seat(target, key, round, member)
        is_last = not self._has_several and target.accept is not self._source.offer
        joining = Joining(
            key=key,
            transfer=f"{self._id}-{round}" if self._has_several else None,
            credentials=None if is_last else self._credentials,
            address=party.address,
        )
        try:
            joined = target.accept(joining)
        except BaseException:
            seat.is_settled.set()
            raise
        seat.listening, seat.shares_with = joined["listening"], joined["shares_with"]
        member.total, member.is_whole, member.listens = joined["missing"], joined["is_whole"], bool(seat.listening)
        return seat

    def line_up(self, seat: Seat) -> None:
        if not seat.shares_with:
            with self._lock:
                self._chain.add(seat.member)

    def deliver(self, seat: Seat) -> Outcome:
        """Fetch all that a target lacks. If another fills the same folder, wait for that one, and look again."""
        written: set[int] = set()
        while seat.shares_with:
            other = self._seats[seat.shares_with]
            self._emit(Event("progress", self._subject, f"shares the storage of {other.party.host}", seat.party.host))
            other.is_settled.wait()
            written.update(other.outcome["written"] if other.outcome else ())
            seat = self.join(seat.target, seat.round + 1)
            self.line_up(seat)
        try:
            seat.outcome = self._receive(seat)
        finally:
            seat.is_settled.set()
        return {**seat.outcome, "written": sorted(written.union(seat.outcome["written"]))}

    def _receive(self, seat: Seat) -> Outcome:
        member, host = seat.member, seat.party.host
        if member.is_whole and not member.total:
            return Outcome(received=0, written=[], unstamped=[], status=0, output="")
        bar = Bar(self._subject, host, member.total, time.monotonic())
        try:
            turns = itertools.count()
            while not member.is_whole:
                if self._is_over:
                    raise Unreachable(f"{host}: the transfer was ended")
                if supplier := member.supplier:
                    self._pull(seat, next(turns), self._seats[supplier.key], bar)
                else:
                    self._carry(seat, next(turns), bar)
            self._emit(bar.saying("finishing", 0.99))
            outcome = seat.party.caller.call(parties.finish, key=seat.key)
        except BaseException as error:
            with self._lock:
                self._chain.drop(member)
            if isinstance(error, Unreachable) and error.message.startswith(f"{host}:"):
                raise Unreachable(
                    f"{host}: the link was lost after {size(seat.received)} of {self._subject}",
                    evidence=error.message,
                    fix="Run it again when the host is back. Only what is missing is sent.",
                ) from None
            raise
        self._emit(bar.saying(f"received {size(outcome['received'])}", 1))
        return outcome

    def _pull(self, seat: Seat, turn: int, supplier: Seat, bar: Bar) -> None:
        """From host to host, until that supplier fails or the chain has found a better one."""
        address, credentials = supplier.listening, self._credentials
        assert address and credentials
        with contextlib.closing(seat.party.caller.stream(parties.pull, seat.key, turn, address, credentials)) as pulls:
            for pulled in pulls:
                self._note(seat, pulled, bar)
                if pulled["failure"] and not seat.member.is_whole:
                    self._go_round(seat, supplier, pulled["failure"])
                if seat.member.supplier is not supplier.member or self._is_over:
                    return

    def _go_round(self, seat: Seat, supplier: Seat, why: str) -> None:
        with self._lock:
            self._chain.failed(seat.member, supplier.member)
            has_told, self._has_told_of_detour = self._has_told_of_detour, True
        if not has_told:  # a firewall stops all hosts alike
            text = f"{seat.party.host} cannot get {self._subject} from {supplier.party.host} ({why})"
            self._emit(Event("note", self._subject, f"{text}, so it takes another way.", seat.party.host))

    def _carry(self, seat: Seat, turn: int, bar: Bar) -> None:
        """Through the controller, over the SSH channels."""
        has_failed = threading.Event()

        def answer(asks: list[Ask]) -> list[Answer]:
            with self._reading():
                return self._origin.party.caller.call(parties.answer, self._origin.key, seat.key, asks)

        def exchange(asks: list[Ask], answers: list[Answer]) -> list[Ask] | None:
            more, progress = seat.party.caller.call(parties.exchange, seat.key, turn, asks, answers)
            self._note(seat, progress, bar)
            return more

        def going() -> bool:
            return seat.member.supplier is None and not (has_failed.is_set() or self._is_over)

        def stream(_: int) -> None:
            try:
                pump(answer, exchange, going)
            except BaseException:
                has_failed.set()
                raise

        raise_worst(error for error in side_by_side(range(STREAMS), stream).values() if error)

    def _note(self, seat: Seat, progress: Progress, bar: Bar) -> None:
        """The streams' reports may arrive in any order."""
        member, now = seat.member, time.monotonic()
        with self._lock:
            member.done, seat.received = max(member.done, progress["done"]), max(seat.received, progress["received"])
            member.is_whole = member.is_whole or progress["is_whole"]
            self._chain.review(now)
            event = bar.moved(member.done, now)
        if event:
            self._emit(event)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except Unreachable:
            raise
        except FleetError as error:
            raise self._source.explain(error) from None
