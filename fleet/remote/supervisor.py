"""Looks after one attempt: keeps its log, records how it ended, and leaves none of its processes behind."""

from __future__ import annotations

import contextlib
import json
import os
import select
import subprocess
import sys
import threading
import time

from . import logfile, procs, store

ORPHAN_GRACE = 3
FRESHEN_SECONDS = 3600


def main() -> None:
    folder = sys.argv[1]
    job = json.load(sys.stdin)
    token, secret = os.environ[procs.KEEPER], job["secret"].encode()
    log = logfile.Writer(folder, secret)
    status = 127
    try:
        argv = [word.encode() for word in job["argv"]]
        child = procs.spawn_kept(argv, token, secret, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    except OSError as error:
        log.write(f"fleet: cannot start {job['argv'][0]}: {error}\n".encode())
    else:
        threading.Thread(target=keep_fresh, args=(folder, job["claim"]), daemon=True).start()
        status = copy_output(child, log)
    log.flush()
    with contextlib.suppress(OSError):
        os.unlink(os.path.join(folder, "reserve"))  # room for the record on a full disk
    with contextlib.suppress(OSError):
        store.write_record(os.path.join(folder, "exit.json"), {"status": status, "time": time.time()})
    procs.stop(token, ORPHAN_GRACE)
    for argv in job["afterwards"]:
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            subprocess.run(argv, timeout=60)
    with contextlib.suppress(OSError):
        os.unlink(job["claim"])
    os._exit(0)


def copy_output(child: subprocess.Popen[bytes], log: logfile.Writer) -> int:
    """Copy until the child ends. Orphans may hold the pipe open, so its end is no signal."""
    assert child.stdout
    output = child.stdout.fileno()
    writing = threading.Lock()

    def copy_some() -> bool:
        with writing:
            if not select.select([output], [], [], 0)[0]:
                return True
            data = os.read(output, 1 << 20)
            log.write(data)
            return bool(data)

    def copy() -> None:
        while select.select([output], [], []) and copy_some():
            pass

    threading.Thread(target=copy, daemon=True).start()
    status = procs.reap_until(child)
    copy_some()  # its last words must be in the log before its end is on record
    return status


def keep_fresh(folder: str, claim: str) -> None:
    """Systems remove what has lain untouched in /var/tmp for some weeks."""
    deployment = os.path.dirname(os.path.dirname(folder))
    tops = [deployment, os.path.dirname(claim), os.path.join(os.path.dirname(deployment), ".installs")]
    while True:
        time.sleep(FRESHEN_SECONDS)
        paths = [os.path.join(at, name) for top in tops for at, dirs, files in os.walk(top) for name in dirs + files]
        for path in tops + paths:
            with contextlib.suppress(OSError):
                os.utime(path, follow_symlinks=False)
