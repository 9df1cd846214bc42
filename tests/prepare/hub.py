"""A stand-in for the servers of both model hubs, with as much of their APIs as their real clients use to download."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

COMMIT = "c" * 40


class Hub(ThreadingHTTPServer):
    """Serves org/model. Files named in `withheld` are refused, and `fetched` lists the ones that were sent."""

    def __init__(self, address, files):
        super().__init__((address, 0), _Handler)
        self.files, self.withheld, self.fetched, self.tokens = files, set(), [], set()
        self.url = f"http://{address}:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def document(self, path):
        listed = [(name, len(data), hashlib.sha256(data).hexdigest()) for name, data in self.files.items()]
        if path.startswith("/api/models/org/model/tree/"):
            return [{"type": "file", "path": name, "size": size, "oid": digest} for name, size, digest in listed]
        if path.startswith("/api/models/org/model"):
            return {"id": "org/model", "sha": COMMIT, "siblings": [{"rfilename": name} for name in self.files]}
        if path.startswith("/api/v1/models/org/model"):
            files = [{"Type": "blob", "Path": n, "Name": n, "Size": size, "Sha256": d} for n, size, d in listed]
            revisions = {"Branches": [{"Revision": "master"}], "Tags": []}
            return {"Code": 200, "Success": True, "Data": {"Files": files, "RevisionMap": revisions}}
        return None


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, url = self.server, urlsplit(self.path)
        hub.tokens.add(self.headers.get("Authorization"))
        name = parse_qs(url.query).get("FilePath", [url.path.rpartition("/")[2]])[0]
        if name in hub.files:
            status, body = (403, b"") if name in hub.withheld else (200, hub.files[name])
        else:
            document = hub.document(url.path)
            status, body = (200, json.dumps(document).encode()) if document else (404, b"{}")
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        if self.command == "GET":
            hub.fetched += [name] if name in hub.files and status == 200 else []
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass
