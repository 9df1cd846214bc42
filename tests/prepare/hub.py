"""A stand-in for the servers of both model hubs, with as much of their APIs as their real clients use to download."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

COMMIT = "c" * 40
SESSION = "m_session_id=logged-in"


class Hub(ThreadingHTTPServer):
    """Serves org/model: `files` on the default branch, and `tags` by name.

    Files named in `withheld` are refused, and those in `stalled` stop half way until `released` is set. `fetched`
    lists the ones that were sent. With `private`, only that token, or ModelScope's session for it, gets an answer.
    With `xet` it points at the hub's own storage, as a mirror does, and that is out of reach.
    """

    def __init__(self, address, files):
        super().__init__((address, 0), _Handler)
        self.files, self.tags, self.private = files, {}, None
        self.withheld, self.stalled, self.released = set(), set(), threading.Event()
        self.fetched, self.tokens, self.logins, self.xet = [], set(), [], False
        self.not_in_tree = set()  # huggingface_hub passes these over without an error
        self.url = f"http://{address}:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def at(self, revision):
        """The commit and the files of a revision."""
        for tag, files in self.tags.items():
            commit = hashlib.sha1(tag.encode()).hexdigest()
            if revision in (tag, commit):
                return commit, files
        return (COMMIT, self.files) if revision in ("main", "master", COMMIT) else (None, {})

    def document(self, path, commit, files):
        listed = [(name, len(data), hashlib.sha256(data).hexdigest()) for name, data in files.items()]
        if path.startswith("/api/models/org/model/tree/"):
            tree = [{"type": "file", "path": name, "size": size, "oid": digest} for name, size, digest in listed]
            return [entry for entry in tree if entry["path"] not in self.not_in_tree]
        if path.startswith("/api/models/org/model"):
            siblings = [{"rfilename": name, "size": size} for name, size, _ in listed]
            return {"id": "org/model", "sha": commit, "siblings": siblings}
        if path.startswith("/api/v1/models/org/model"):
            entries = [
                {"Type": "blob", "Path": name, "Name": name, "Size": size, "Sha256": digest, "Revision": commit}
                for name, size, digest in listed
            ]
            tags = [{"Revision": tag, "CreatedAt": 0} for tag in self.tags]
            revisions = {"Branches": [{"Revision": "master"}], "Tags": tags}
            return {"Code": 200, "Success": True, "Data": {"Files": entries, "RevisionMap": revisions}}
        return None


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, url = self.server, urlsplit(self.path)
        query = parse_qs(url.query)
        hub.tokens.add(self.headers.get("Authorization"))
        in_path = re.search(r"/(?:resolve|tree|revision)/([^/]+)/?(.*)", url.path)
        revision, name = in_path.groups() if in_path else ("master", "")
        commit, files = hub.at(query.get("Revision", [revision])[0])
        name = query.get("FilePath", [name])[0]
        shown = f"{self.headers.get('Authorization')} {self.headers.get('Cookie')}"
        if hub.private and hub.private not in shown and SESSION not in shown:
            status, body = 401, b"{}"
        elif name in files:
            status, body = (403, b"") if name in hub.withheld else (200, files[name])
        else:
            document = commit and hub.document(url.path, commit, files)
            status, body = (200, json.dumps(document).encode()) if document else (404, b"{}")
        digest = hashlib.sha256(body).hexdigest()
        headers = {"ETag": f'"{digest}"', "X-Repo-Commit": commit or ""}
        if hub.xet and name in files:
            headers.update({"X-Xet-Hash": digest, "X-Xet-Refresh-Route": f"{hub.url}/xet-read-token"})
        self.begin(status, body, headers)
        if self.command == "HEAD":
            return
        if name in hub.stalled:
            self.wfile.write(body[: len(body) // 2])
            hub.released.wait(60)
            return
        hub.fetched += [name] if name in files and status == 200 else []
        self.wfile.write(body)

    do_HEAD = do_GET

    def do_POST(self):
        """ModelScope's login."""
        token = json.loads(self.rfile.read(int(self.headers["Content-Length"]))).get("AccessToken")
        self.server.logins.append(token)
        user = {"AccessToken": "for-git", "Username": "alice", "Email": "alice@example.invalid"}
        body = json.dumps({"Code": 200, "Success": True, "Data": user}).encode()
        if token == self.server.private:
            self.begin(200, body, {"Set-Cookie": f"{SESSION}; Path=/; Max-Age=3600"})
        else:
            self.begin(401, body := b"{}", {})
        self.wfile.write(body)

    def begin(self, status, body, headers):
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass
