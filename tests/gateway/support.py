"""A gateway in a process of its own, and an upstream whose every byte a test decides. All on loopback."""

import contextlib
import http.client
import json
import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import h11

from fleet.remote.gateway import control, server
from fleet.ssh.bootstrap import sources_for

PATIENCE = 60
CHAT = "/v1/chat/completions"
EVENTS = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream; charset=utf-8\r\nTransfer-Encoding: chunked\r\n\r\n"
TOKEN = b'data: {"choices": [{"text": "a"}]}\n\n'
DONE = b"data: [DONE]\n\n"
END = b"0\r\n\r\n"


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def ok(body=b"{}"):
    return b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)


def post(path=CHAT, body=b"{}", extra=b""):
    return b"POST %s HTTP/1.1\r\nHost: h\r\n%sContent-Length: %d\r\n\r\n%s" % (path.encode(), extra, len(body), body)


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.01)
    return result


class Gateway:
    """Runs from the modules that a host would get. `limits` replaces constants of limits.py; port 0 is any."""

    def __init__(self, folder, key="", host="127.0.0.1", port=0, python=sys.executable, files=None, **limits):
        folder = Path(folder)
        self.host, self.control, self.log_file = host, str(folder / "control"), folder / f"log.{time.monotonic_ns()}"
        main = ["from fleet.remote.gateway import limits, server", f"vars(limits).update({limits!r})", "server.main()"]
        if files:
            main.insert(0, f"import resource; resource.setrlimit(resource.RLIMIT_NOFILE, {files!r})")
        program = {"__main__.py": "\n".join(main), "fleet/__init__.py": ""}
        for name, text in sources_for(server.main).items():
            program[f"fleet/remote/{name.replace('.', '/')}.py"] = text
        for name, text in program.items():
            (folder / "program" / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / "program" / name).write_text(text)
        argv = [python, "-I", "-S", folder / "program", "--host", host, "--port", str(port), "--control", self.control]
        with self.log_file.open("w") as log:
            env = {**os.environ, server.KEY_VARIABLE: key}
            self.process = subprocess.Popen(argv, env=env, stdout=log, stderr=log)
        until(lambda: "listening on" in self.log or self.process.poll() is not None)
        listening = re.search(r"listening on \S+ port (\d+)", self.log)
        self.port = listening and int(listening[1])
        self.url = f"http://127.0.0.1:{self.port}"

    @property
    def log(self):
        return self.log_file.read_text()

    @property
    def requests(self):
        return control.status(self.control)["requests"]

    @property
    def open_files(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def switch(self, port, name="proxy.0.0", host="127.0.0.1"):
        return control.switch(self.control, port and {"name": name, "host": host, "port": port})

    def send(self, data=b"", host="127.0.0.1"):
        client = Peer(socket.create_connection((host, self.port), PATIENCE))
        client.send(data)
        return client

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.wait(PATIENCE)
        finally:
            self.process.kill()
        assert "Traceback" not in self.log and "never" not in self.log, self.log


class Peer:
    """One end of a connection. h11, which uvicorn uses, reads the requests, and http.client reads the responses."""

    def __init__(self, sock):
        self.sock = sock
        sock.settimeout(PATIENCE)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.send, self.close = sock.sendall, sock.close
        self.parser = h11.Connection(h11.SERVER)

    def __del__(self):
        self.sock.close()

    def event(self):
        while (event := self.parser.next_event()) is h11.NEED_DATA:
            self.parser.receive_data(self.sock.recv(1 << 20))
        return event

    def read_request(self):
        self.request, pieces = self.event(), []
        self.headers = {name.decode(): value.decode("latin-1") for name, value in self.request.headers}
        while isinstance(event := self.event(), h11.Data):
            pieces.append(event.data)
        self.body = b"".join(pieces)
        return self

    def response(self, method="POST"):
        response = http.client.HTTPResponse(self.sock, method=method)
        response.begin()
        return response

    def error(self):
        """The status and message of one of the gateway's own answers."""
        response = self.response()
        error = json.load(response)["error"]
        assert error["code"] == response.status and response.headers["Connection"] == "close"
        return response.status, error["message"]

    def rest(self):
        """Everything until the other end closes."""
        data = bytearray()
        with contextlib.suppress(ConnectionResetError):
            while more := self.sock.recv(1 << 20):
                data += more
        return bytes(data)


class Upstream:
    def __init__(self):
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.port = self.listener.getsockname()[1]

    def __del__(self):
        self.listener.close()

    def accept(self):
        self.listener.settimeout(PATIENCE)
        return Peer(self.listener.accept()[0])

    def take(self):
        return self.accept().read_request()

    def answer(self, data):
        peer = self.take()
        peer.send(data)
        peer.close()
        return peer

    def was_called(self):
        self.listener.setblocking(False)
        try:
            self.listener.accept()[0].close()
        except BlockingIOError:
            return False
        return True
