"""The helper in an engine's own interpreter, which may be in a container. fleet/ssh/inner.py is the other end.

It ends when its input does, which the host's helper sees to. So it needs no heartbeat, and a container that is paused
for `docker commit` does not look dead. Calls run in turn in the main thread, since some imports set signal handlers.
"""

from __future__ import annotations

import contextlib
import functools
import os
import queue
import signal
import threading

from fleet.remote import shell
from fleet.remote.channel import boot, calls, frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, NoReturn

_requests: queue.SimpleQueue[tuple[int, str, dict[str, object]]] = queue.SimpleQueue()
_answers: queue.SimpleQueue[object] = queue.SimpleQueue()
_clean_ups: list[Callable[[], object]] = []
_sending = threading.Lock()
_outgoing = -1


def serve(env: dict[str, str], seconds: int) -> None:
    """After `seconds`, unless that is 0, the kernel ends this process, even if an import never lets a thread run."""
    global _outgoing
    signal.alarm(seconds)
    os.environ.update(env)
    # Duplicates are closed on exec. Whatever else prints goes to standard error, which the controller logs.
    incoming, _outgoing = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    threading.Thread(target=_listen, args=(incoming,), daemon=True).start()
    while True:
        request, function, arguments = _requests.get()
        _send(calls.reply(request, functools.partial(_call, function, arguments)))


def tell(note: object) -> None:
    """Send the controller a note about the call that is running. Any thread may do so."""
    _send(frames.encode(frames.NOTE, 0, note))


def ask(question: object) -> Any:
    """Send the controller a note, and wait for its answer."""
    _send(frames.encode(frames.QUESTION, 0, question))
    return _answers.get()


def at_exit(clean_up: Callable[[], object]) -> None:
    """Run this when the helper ends, after its commands are gone."""
    _clean_ups.append(clean_up)
    clean_up_on_term()


def clean_up_on_term() -> None:
    """Call this before starting a command. Until then TERM keeps its default action, which no import can hold up."""
    signal.signal(signal.SIGTERM, lambda *_: _end())


def _call(function: str, arguments: dict[str, object]) -> object:
    return boot.find(function)(**arguments)


def _listen(incoming: int) -> None:
    try:
        for kind, request, value, _ in frames.decode(lambda: os.read(incoming, 256 * 1024)):
            if kind == frames.SOURCES:
                boot.SOURCES.update(value)
            elif kind == frames.CALL:
                _requests.put((request, value[0], value[1]))
            elif kind == frames.ANSWER:
                _answers.put(value)
    finally:
        _end()


def _send(frame: bytes) -> None:
    try:
        with _sending:
            frames.write(_outgoing, frame)
    except OSError:
        _end()


def _end() -> NoReturn:
    shell.stop_all(grace=0)  # whoever sent TERM may soon send KILL, and would then leave our commands behind
    for clean_up in _clean_ups:
        with contextlib.suppress(Exception):
            clean_up()
    os._exit(0)  # some imports leave threads that never end
