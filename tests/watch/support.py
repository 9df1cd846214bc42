"""A mock webhook on loopback, and helpers that break things."""

import contextlib
import http.server
import json
import threading

from tests.deployment.servers import pids, states
from tests.lab import wait_for

TOKEN = "hook-0f3a9c"


class Hook(http.server.ThreadingHTTPServer):
    """Keeps what is posted to it, and answers with `status` and `reply`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.posts, self.status, self.reply = [], 200, b"{}"
        self.may_answer = threading.Event()
        self.may_answer.set()
        self.url = f"http://127.0.0.1:{self.server_port}/send?access_token={TOKEN}"

    def texts(self):
        """Those that have arrived since the last call, in the `json` format."""
        posts, self.posts = self.posts, []
        return [body["text"] for _, body in posts]


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.status == 200:
            self.server.posts.append((self.path, body))
        self.server.may_answer.wait(60)
        with contextlib.suppress(OSError):
            self.send_response(self.server.status)
            self.send_header("Location", self.server.url)
            self.end_headers()
            self.wfile.write(self.server.reply)

    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def mock_hook():
    with Hook() as hook:
        threading.Thread(target=hook.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hook
        finally:
            hook.may_answer.set()
            hook.shutdown()


def kill(host, deployment, role):
    host.kill(pids(deployment)[role, 0, 0])
    wait_for(lambda: states(deployment)[role] == "failed", f"{role} to be seen dead")


def said(deployment):
    """One round: its result, and its alerts."""
    events = []
    watched = deployment.watch(once=True, on_event=events.append)
    return watched, [event.text for event in events if event.subject == "alert"]
