"""A loopback server that answers for local folders as Hugging Face's hub does for repositories."""

import contextlib
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

COMMIT = "5" * 40
REQUEST = re.compile(
    r"(?P<api>/api/models)?/(?P<name>(datasets/)?[^/]+/[^/]+)(/(?P<action>\w+)/[^/]+(/(?P<file>.+))?)?"
)


@contextlib.contextmanager
def serving(folders, sent=None):
    """Serve these folders by their hub names, and yield the value for HF_ENDPOINT. ``sent`` gains each download."""
    repositories = {name: files_of(Path(folder)) for name, folder in folders.items()}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            request = REQUEST.fullmatch(unquote(urlsplit(self.path).path))
            body = answer(request, repositories.get(request["name"])) if request else None
            self.send_response(404 if body is None else 200)
            self.send_header("X-Repo-Commit", COMMIT)
            if body is None:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.send_header("ETag", digest(body or b""))
            self.send_header("Content-Length", str(len(body or b"")))
            self.end_headers()
            return body or b""

        def do_GET(self):
            if sent is not None and not self.path.startswith("/api/"):
                sent.append(unquote(self.path))
            self.wfile.write(self.do_HEAD())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def files_of(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def digest(content):
    return hashlib.sha1(content).hexdigest()


def answer(request, files):
    if files is None:
        return None
    if not request["api"]:
        return files.get(request["file"])
    if request["action"] == "tree":
        listed = [
            {"type": "file", "path": name, "size": len(body), "oid": digest(body)} for name, body in files.items()
        ]
        return json.dumps(listed).encode()
    siblings = [{"rfilename": name} for name in files]
    return json.dumps({"id": request["name"], "sha": COMMIT, "siblings": siblings}).encode()
