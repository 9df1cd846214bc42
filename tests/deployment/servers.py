"""Small real servers for `command` roles, and a handle on a lab that runs them."""

import json

from tests.lab import wait_for

SERVER = """
import http.server, os, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        sick = os.path.exists("/tmp/sick")
        if sick and open("/tmp/sick").read() == "once":
            os.unlink("/tmp/sick")
        self.send_response(503 if sick else 200)
        self.end_headers()
    def log_message(self, *_): pass
class Server(http.server.HTTPServer):
    allow_reuse_port = True
    def server_bind(self):
        import socketserver; socketserver.TCPServer.server_bind(self)
print("serving", *sys.argv[2:], flush=True)
Server(("", int(sys.argv[1])), Handler).serve_forever()
"""


def server(port, *words, before="", **keys):
    """A role that runs the shell text `before`, then serves HTTP."""
    command = ["bash", "-c", f'{before}\nexec python3 -c "$0" "$@"', SERVER, str(port), *words]
    return {"command": command, "port": port, "ready": {"http": "/"}, **keys}


def inventory(lab, roles, name="demo", **keys):
    """Each role runs on the first host unless it names its own."""
    first = next(iter(lab.hosts))
    return lab.inventory(name, roles={role: {"hosts": [first], **keys} for role, keys in roles.items()}, **keys)


def document(lab, *words, expect=0, **options):
    return json.loads(lab.fleet(*words, "--json", expect=expect, **options).stdout)


def states(deployment):
    return {process.role: process.state for process in deployment.status().processes}


def pids(deployment):
    return {(p.role, p.instance, p.rank): p.pid for p in deployment.status().processes}


def wait_until_idle(*hosts):
    wait_for(lambda: not any(host.workload() for host in hosts), "every process to end")
