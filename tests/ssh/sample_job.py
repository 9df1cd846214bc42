"""Sent to inner helpers as if it were a module of fleet/remote."""

import os
import re
import signal
import sys
import threading

from fleet.remote.channel import inner
from fleet.remote.channel.calls import Problem
from fleet.remote.prepare import job


def about():
    is_main = threading.current_thread() is threading.main_thread()
    return {"main": is_main, "site": "site" in sys.modules, "cwd": os.getcwd(), "finds_cwd": "" in sys.path}


def chatter():
    print("from print", flush=True)
    return os.system("echo from a child; cat")


def variable(name):
    return os.environ.get(name)


def converse():
    inner.tell("hello")
    return inner.ask(b"\0\xff")


def refuse():
    raise Problem("it is in use", "Stop it.", refused=True)


def crash():
    os.write(2, b"last words")
    os.kill(os.getpid(), signal.SIGKILL)


def keep_the_interpreter():
    """No other thread runs until this pattern has failed, which takes years."""
    inner.tell("started")
    re.match("(a+)+b", "a" * 80)


def work(argv):
    inner.tell(job.secret_folder())
    return job.run(argv, {})
