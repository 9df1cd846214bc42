"""The fault suite's engine and router: quick to start, and as hard to clean up after as real ones.

usage: server.py NAME --port N [--host ADDRESS] [--revision R] [--broken] [--needs ADDRESS:PORT...]
With --worker-urls URL... it is a router, which takes them in turn and never retries.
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

name, flags = sys.argv[1], {}
for word in sys.argv[2:]:
    if word.startswith("--"):
        values = flags[word[2:]] = []
    else:
        values.append(word)
port = int(flags["port"][0])
workers = itertools.cycle(flags.get("worker-urls", []))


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
        time.sleep(0.25 if name in ("pair", "boxed", "front") else 3)  # `logs -f` follows those three


def connect(url):
    address, _, number = url.rpartition("/")[2].partition(":")
    return socket.create_connection((address.encode(), int(number)), 30)


def answer(request):
    for needed in flags.get("needs", []):
        connect(needed).close()
    tokens = request.get("max_tokens", 1)
    text = f"answer from {name} "
    head = {"system_fingerprint": f"{run}@{flags.get('revision', [''])[0]}"}
    if not request.get("stream"):
        return json.dumps({**head, "choices": [{"text": text * tokens}], "usage": {"completion_tokens": tokens}})
    return f"data: {json.dumps({**head, 'choices': [{'text': text}]})}\n\n" * tokens + "data: [DONE]\n\n"


def reply_to(line, body):
    if "worker-urls" not in flags or line.startswith(b"GET /health"):
        content = answer(json.loads(body or "{}")).encode()
        return b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(content), content)
    try:
        with connect(next(workers)) as worker, worker.makefile("rb") as reply:
            worker.sendall(b"%sContent-Length: %d\r\n\r\n%s" % (line, len(body), body))
            return reply.read()
    except OSError:
        return b"HTTP/1.0 500 No worker\r\nContent-Length: 0\r\n\r\n"


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        first, length = self.rfile.readline(), 0
        for line in self.rfile:
            if line.lower().startswith(b"content-length:"):
                length = int(line.split(b":")[1])
            if not line.strip():
                break
        if first:
            reply = reply_to(first, self.rfile.read(length))
            with contextlib.suppress(OSError):
                self.wfile.write(reply)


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
if "broken" in flags:
    sys.exit("KeyError: 'model.embed_tokens.weight'")
Server((flags.get("host", ["0.0.0.0"])[0], port), Handler).serve_forever(None)
