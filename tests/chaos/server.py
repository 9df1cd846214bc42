"""The fault suite's engine: quick to start, and as hard to clean up after as a real one.

usage: server.py NAME PORT [BACKEND_URL...]
"""

import contextlib
import itertools
import json
import os
import signal
import socket
import socketserver
import sys
import threading
import time

name, port, *backends = sys.argv[1:]


def leave_a_worker():
    """An orphan in a session of its own, under another name, that ignores TERM if told to."""
    if os.fork() == 0:
        os.setsid()
        if os.fork() == 0:
            if os.environ.get("STUBBORN"):
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
            os.execvp("sleep", [f"worker-of-{name}", "infinity"])
        os._exit(0)
    os.wait()


def tick():
    for count in itertools.count(1):
        os.write(1, f"tick {run} {count} 你好\n".encode())
        time.sleep(0.25)


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        length = 0
        for line in self.rfile:
            if line.lower().startswith(b"content-length:"):
                length = int(line.split(b":")[1])
            if not line.strip():
                break
        self.rfile.read(length)
        for backend in backends:
            address, _, backend_port = backend.partition(":")
            socket.create_connection((address, int(backend_port)), 5).close()
        body = json.dumps({"choices": [{"message": {"content": f"answer from {name}"}}]}).encode()
        with contextlib.suppress(OSError):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def server_bind(self):
        # As in vLLM, a duplicate starts without complaint.
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        super().server_bind()


run = os.urandom(4).hex()
leave_a_worker()
threading.Thread(target=tick, daemon=True).start()
time.sleep(0.3)
Server(("0.0.0.0", int(port)), Handler).serve_forever()
