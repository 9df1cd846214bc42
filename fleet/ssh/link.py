"""The controller's end of one helper: calls and streams that share a channel."""

from __future__ import annotations

import contextlib
import itertools
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar

from fleet.errors import FleetError
from fleet.remote import shell
from fleet.remote.channel import frames, helper
from fleet.remote.shell import Completed
from fleet.ssh.bootstrap import DEFAULT_PYTHON, Bootstrap, modules_of_program, send_all
from fleet.ssh.calls import Call, error_from
from fleet.ssh.errors import lost
from fleet.ssh.threads import in_background
from fleet.ssh.waiting import TICK_SECONDS, Patience, Stuck, Wait
from fleet.ssh.work import Work, command, work_of

if TYPE_CHECKING:
    from fleet.remote.channel.types import Output
    from fleet.ssh.connection import Connection
    from fleet.ssh.inner import InnerLink, Interpreter

P = ParamSpec("P")
R = TypeVar("R")
Replies = SimpleQueue[tuple[int, Any, int]]
Env = Mapping[str, str | None]
_LOST = -1
_NOT_LAST = (frames.ITEM, frames.PING)


def _ignore(_: object) -> None:
    pass


class Link:
    def __init__(
        self,
        host: str,
        connection: Connection,
        patience: Patience,
        python: str | None,
        become: Callable[[Bootstrap], None] | None = None,
        enter: tuple[Sequence[str], bytes] | None = None,
    ) -> None:
        self.host = host
        #: Whether a call was given up. It may go on at any time, until the helper ends.
        self.stuck = False
        self._connection = connection
        self._patience = patience
        self._python = python
        self._become = become
        self._is_nested = enter is not None
        self._nested: set[Link] = set()
        self._requests = itertools.count(1)
        self._waiting: dict[int, Replies] = {}
        self._abandoned: list[int] = []
        self._sending = threading.Lock()
        self._loss: FleetError | None = None
        with connection.session(host) as channel:
            bootstrap = Bootstrap(host, channel, python)
            if become:
                become(bootstrap)
            if enter:
                bootstrap.enter(*enter)
            bootstrap.start(helper.serve)
        self._modules = modules_of_program(helper.serve)
        self._python = bootstrap.python  # so that later channels need not look for it
        #: The path of the Python that runs the helper.
        self.executable = bootstrap.executable
        self.is_root = bootstrap.uid == 0  # the login, before any sudo
        self._channel = bootstrap.channel
        self._last_heard = self._last_sent = time.monotonic()
        threading.Thread(target=self._listen, args=(bootstrap,), name=f"fleet {host}", daemon=True).start()

    @property
    def alive(self) -> bool:
        return self._loss is None

    def call(self, function: Callable[P, R], /, *positional: P.args, **named: P.kwargs) -> R:
        """Run a function of fleet/remote on the host. Only JSON values and bytes travel, so a tuple becomes a list."""
        call = Call.of(function, *positional, **named)
        result: R = self._call(call, work_of(function, call.arguments))
        return result

    def stream(self, function: Callable[P, Iterator[R | None]], /, *positional: P.args, **named: P.kwargs) -> Stream[R]:
        """Start a generator of fleet/remote on the host. It may yield None while idle, which is not passed on."""
        call = Call.of(function, *positional, **named)
        return Stream(self, *self._request(frames.STREAM, call), self._wait(work_of(function, call.arguments)))

    def inside(
        self,
        interpreter: Interpreter,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        on_line: Callable[[str], object] = _ignore,
        on_note: Callable[[Any], object] = _ignore,
    ) -> InnerLink:
        """Start a helper in another interpreter on this host. Use the result in a `with` block.

        `env` travels on standard input, so it may hold secrets. `timeout` is for the interpreter's whole life.
        `on_line` gets whatever is printed there. `on_note` gets what functions tell or ask, and returns the answer.
        """
        from fleet.ssh.inner import InnerLink  # `fleet status` does not need it

        return InnerLink(self, interpreter, env or {}, timeout, on_line, on_note)

    def run(
        self,
        argv: Sequence[str],
        env: Env | None = None,
        cwd: str | None = None,
        stdin: bytes = b"",
        timeout: float | None = None,
    ) -> Completed:
        call = Call.of(shell.run, argv=argv, env=dict(env or {}), cwd=cwd, stdin=stdin, timeout=timeout)
        return Completed(*self._call(call, command(argv, timeout)))  # its fields arrive as a list

    def lines(
        self,
        argv: Sequence[str],
        env: Env | None = None,
        cwd: str | None = None,
        stdin: bytes = b"",
        timeout: float | None = None,
    ) -> Stream[Output]:
        """{"out": bytes} and {"err": bytes} as whole lines arrive, then {"rc": n}."""
        call = Call.of(shell.lines, argv=argv, env=dict(env or {}), cwd=cwd, stdin=stdin, timeout=timeout)
        return Stream(self, *self._request(frames.STREAM, call), self._wait(command(argv, timeout)))

    @contextlib.contextmanager
    def nested(self, argv: Sequence[str], stdin: bytes) -> Iterator[Link]:
        """A whole helper in another place on this host, such as a container, on a channel of its own.

        `argv` reads `stdin`, and then runs Python with `bootstrap.NESTED_ARGUMENTS`.
        """
        self.raise_if_lost()
        with self._connection.spare_sessions:
            link = Link(self.host, self._connection, self._patience, self._python, enter=(argv, stdin))
            self._nested.add(link)
            try:
                yield link
            finally:
                if link.alive:
                    link.hang_up(in_background).wait(shell.GRACE_SECONDS + 2)
                self._nested.discard(link)
                in_background(link._close_channel)

    def terminal(self, argv: Sequence[str]) -> int:
        """Hand the user's terminal to a command, and return its exit code."""
        from fleet.ssh.terminal import interact

        self.raise_if_lost()
        with self._connection.spare_sessions, self._connection.session(self.host) as channel, channel:
            words = ["sudo", "-H", "--", *argv] if self._become else argv
            return interact(self.host, channel, self._python or DEFAULT_PYTHON, words)

    def check_pulse(self) -> None:
        """Give up on a silent host. Never blocks, so one thread can do this for every link."""
        if self.alive and time.monotonic() - self._last_heard > frames.PATIENCE_SECONDS:
            self._lose(lost(self.host, f"no answer for {frames.PATIENCE_SECONDS} s"))
        for link in self._nested.copy():
            link.check_pulse()

    def hang_up(self, run_beside: Callable[[Callable[[], None]], object]) -> threading.Event:
        """Tell the helper to exit. The event is set once it has, and its locks are free."""

        def send_eof() -> None:
            with contextlib.suppress(Exception):
                self._channel.shutdown_write()

        self._fail_requests(lost(self.host, "the connection was closed"))
        run_beside(send_eof)
        return self._channel.status_event

    def _call(self, call: Call, work: Work) -> Any:
        _, replies = self._request(frames.CALL, call)
        _, result, _ = self._take(replies, self._wait(work))
        return result

    def _request(self, kind: int, call: Call) -> tuple[int, Replies]:
        request = next(self._requests)
        frame = call.encode(kind, request)
        with self._sending:
            replies = self._waiting[request] = Replies()
            self._write(call.sources(self._modules) + frame)
        self.raise_if_lost()
        return request, replies

    def _send(self, kind: int, request: int, value: Any = None) -> None:
        with self._sending:
            self._write(frames.encode(kind, request, value))

    def _cancel(self, request: int) -> None:
        """Never waits for a lock. The collector closes generators, and so their streams, in the middle of a send."""
        self._abandoned.append(request)  # the next frame carries it, so no later call overtakes it
        if self.alive:
            in_background(lambda: self._send(frames.PING, 0))

    def _write(self, frame: bytes) -> None:
        """The caller holds the lock. If the write fails, the link counts as lost."""
        while self._abandoned:
            frame = frames.encode(frames.CANCEL, self._abandoned.pop()) + frame
        try:
            if self.alive:
                send_all(self._channel, frame)
                self._last_sent = time.monotonic()
        except BaseException as error:  # even after Ctrl-C: nothing can follow half a frame
            self._lose(lost(self.host, "the connection was lost"))
            if not isinstance(error, Exception):
                raise

    def _wait(self, work: Work) -> Wait:
        return Wait(self._patience, self.host, work)

    def _take(self, replies: Replies, wait: Wait) -> tuple[int, Any, int]:
        try:
            kind, value, size = _next_reply(replies, wait)
        except Stuck:
            self.stuck = True
            raise
        if kind == _LOST:
            self.raise_if_lost()
        if kind == frames.ERROR:
            raise error_from(self.host, value)
        return kind, value, size

    def _listen(self, bootstrap: Bootstrap) -> None:
        try:
            bootstrap.started()
            for kind, request, value, size in frames.decode(self._receive, bootstrap.unread):
                replies = self._waiting.get(request) if kind in _NOT_LAST else self._waiting.pop(request, None)
                if replies:
                    replies.put((kind, value, size))
            self._lose(lost(self.host, "the connection was lost"))
        except FleetError as error:
            self._lose(error)
        except Exception as error:
            self._lose(lost(self.host, f"the connection broke ({str(error) or type(error).__name__})"))

    def _receive(self) -> bytes:
        while True:
            until_ping = self._last_sent + frames.PING_SECONDS - time.monotonic()
            # Whoever holds the lock is sending, which tells the helper as much as a ping would.
            if until_ping <= 0 and self._sending.acquire(blocking=False):
                try:
                    self._write(frames.encode(frames.PING))
                finally:
                    self._sending.release()
            self._channel.settimeout(max(until_ping, 1))
            with contextlib.suppress(TimeoutError):
                data = self._channel.recv(1024 * 1024)
                self._last_heard = time.monotonic()
                return data

    def _lose(self, error: FleetError) -> None:
        if self.alive:
            self._fail_requests(error)
            if self._is_nested:  # its container may have ended, which says nothing about the host
                in_background(self._close_channel)
            else:
                self._connection.abandon()

    def _close_channel(self) -> None:
        with contextlib.suppress(Exception):
            self._channel.close()

    def _fail_requests(self, error: FleetError) -> None:
        self._loss = self._loss or error
        for replies in self._waiting.copy().values():
            replies.put((_LOST, None, 0))
        for link in self._nested.copy():
            link._fail_requests(error)

    def raise_if_lost(self) -> None:
        if self._loss:
            raise self._loss.with_traceback(None)


def _next_reply(replies: Replies, wait: Wait) -> tuple[int, Any, int]:
    wait.restart()  # the time that a stream's reader took does not count as the host's silence
    while True:
        try:
            reply = replies.get(timeout=TICK_SECONDS)
        except Empty:
            wait.check()
            continue
        if reply[0] != frames.PING:
            return reply
        if not wait.work.expects_output:
            wait.restart()


class Stream(Generic[R]):
    """The items of a generator on a host, which runs only a little ahead of its reader."""

    def __init__(self, link: Link, request: int, replies: Replies, wait: Wait) -> None:
        self._link = link
        self._wait = wait
        self._request = request
        self._replies = replies
        self._owed = 0
        self._done = False

    def __iter__(self) -> Stream[R]:
        return self

    def __next__(self) -> R:
        if self._done:
            raise StopIteration
        try:
            kind, item, size = self._link._take(self._replies, self._wait)
        except Stuck:
            self.close()
            raise
        except FleetError:
            self._done = True
            raise
        if kind != frames.ITEM:
            self._done = True
            raise StopIteration
        self._owed += size
        if self._owed >= frames.CREDIT_BYTES // 4:
            self._link._send(frames.CREDIT, self._request, self._owed)
            self._owed = 0
        result: R = item
        return result

    def wait_for(self, work: Work) -> None:
        """Change what the user is told that the host is doing, and how long it may be quiet."""
        self._wait = self._link._wait(work)

    def close(self) -> None:
        """Stop the generator, and end the iteration in whichever thread it is."""
        if not self._done:
            self._done = True
            self._replies.put((frames.RESULT, None, 0))
            self._link._cancel(self._request)

    def __enter__(self) -> Stream[R]:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        if not self._done:  # Python may be exiting, when no thread can start
            self._link._abandoned.append(self._request)
