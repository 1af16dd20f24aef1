"""A Hugging Face Hub of one repository, on loopback, with a second server for large files."""

import contextlib
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

REPO = "owner/repo"
PAGE_SIZE = 3


def is_large(name):
    return name.endswith((".gguf", ".safetensors"))


class MockHub:
    """`faults` lists, for a file, what goes wrong with each of its next downloads."""

    def __init__(self):
        self.commit = "a" * 40
        self.files = {}
        self.faults = {}
        self.requests = []  # Pairs of a URL and its headers.
        self.downloads = []  # Pairs of a file's name and the first byte asked for.
        self.closing = threading.Event()

    @contextlib.contextmanager
    def running(self, tls=None):
        with self._server(tls) as self.url, self._server(tls) as self.storage_url:
            yield self
            self.closing.set()

    def environment(self, home):
        """The variables with which a program uses this hub, and a cache in `home`."""
        return {
            "HF_HOME": home,
            "HF_HUB_CACHE": home / "hub",
            "HF_HUB_OFFLINE": 0,
            "HF_ENDPOINT": self.url,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": 1,
            "no_proxy": "127.0.0.1",
        }

    def entry(self, name):
        data = self.files[name]
        git_id = hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest()
        entry = {"type": "file", "path": name, "size": len(data), "oid": git_id}
        if is_large(name):
            sha256 = hashlib.sha256(data).hexdigest()
            entry["lfs"] = {"oid": sha256, "size": len(data), "pointerSize": 134}
        return entry

    def blob_name(self, name):
        entry = self.entry(name)
        return entry.get("lfs", entry)["oid"]

    @contextlib.contextmanager
    def _server(self, tls):
        with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
            server.hub = self
            if tls:
                server.socket = tls.wrap_socket(server.socket, server_side=True)
            server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
            try:
                yield server.url
            finally:
                server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server.hub
        hub.requests.append((self.server.url + self.path, self.headers))
        url = urlsplit(self.path)
        path = unquote(url.path)
        if path.startswith(f"/api/models/{REPO}/revision/"):
            self.answer(200, json.dumps({"id": REPO, "sha": hub.commit}).encode())
        elif path.startswith(f"/api/models/{REPO}/tree/"):
            self.list_files(hub, path, int(parse_qs(url.query).get("cursor", [0])[0]))
        elif path.startswith(f"/{REPO}/resolve/") and path.split("/", 5)[5] in hub.files:
            self.send_file(hub, path.split("/", 5)[5])
        else:
            self.answer(401, b"no such repository")

    do_HEAD = do_GET

    def list_files(self, hub, path, start):
        end = start + PAGE_SIZE
        entries = [{"type": "directory", "path": "d", "oid": "0"}, *map(hub.entry, hub.files)]
        link = {"Link": f'<{hub.url}{path}?cursor={end}>; rel="next"'}
        self.answer(200, json.dumps(entries[start:end]).encode(), link if entries[end:] else {})

    def send_file(self, hub, name):
        data = hub.files[name]
        headers = {"X-Repo-Commit": hub.commit, "X-Linked-Size": len(data)}
        headers["X-Linked-Etag"] = hub.blob_name(name)
        if self.command == "HEAD":
            return self.answer(200, data, headers)
        if is_large(name) and self.server.url == hub.url:
            return self.answer(302, b"elsewhere", {"Location": hub.storage_url + self.path})
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        hub.downloads.append((name, start))
        fault = hub.faults[name].pop(0) if hub.faults.get(name) else None
        if isinstance(fault, int):
            return self.answer(fault, b"refused")
        if fault == "stall":
            return hub.closing.wait()
        if fault == "ignore range":
            start = 0
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        body = {"corrupt": data[::-1], "overlong": data + b"!"}.get(fault, data)[start:]
        return self.answer(206 if start else 200, body, headers, 100 if fault == "drop" else None)

    def answer(self, status, body, headers=None, cut=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:cut])

    def log_message(self, *args):
        pass
