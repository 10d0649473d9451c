"""A stand-in for the Hugging Face Hub on loopback, which serves one folder as `me/speech`."""

import hashlib
import json
import re
import threading
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

from tests.servers import LOOPBACK

_PAGE = 20


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, url = self.server, urlsplit(self.path)
        kind = "resolve" if "/resolve/" in url.path else url.path.split("/")[1]
        hub.calls[kind] += 1
        if hub.calls[kind] in hub.limited.get(kind, ()):
            return self.reply(429, headers={"RateLimit": f'"{kind}";r=0;t={hub.reset}'})
        if kind != "cdn" and self.headers["Authorization"] != "Bearer hf_dummy":
            return self.reply(401, headers={"X-Error-Code": "RepoNotFound"})
        found = re.fullmatch(r"(/cdn|.*/me/speech/(tree|resolve)/[^/]+)/?(.*)", url.path)
        if not found or not (path := hub.folder / unquote(found[3])).exists():
            return self.reply(404, headers={"X-Error-Code": "EntryNotFound"})
        if kind == "api":
            return self.list(path, url)
        if kind == "resolve":
            return self.reply(302, headers={"Location": f"/cdn/{quote(unquote(found[3]))}"})
        data = path.read_bytes()
        if not (span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")):
            return self.reply(200, data)
        part = data[int(span[1]) : int(span[2] or len(data)) + 1]
        hub.calls["bytes"] += len(part)
        place = f"bytes {span[1]}-{int(span[1]) + len(part) - 1}/{len(data)}"
        self.reply(206 if part else 416, part, {"Content-Range": place})

    def list(self, folder, url):
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        recursive, start = query["recursive"].lower() == "true", int(query.get("cursor", 0))
        paths = sorted(folder.rglob("*") if recursive else folder.iterdir())
        entries = [
            {"type": "directory", "oid": "0"}
            if path.is_dir()
            else {"type": "file", "oid": hashlib.sha1(path.read_bytes()).hexdigest()}
            for path in paths[start : start + _PAGE]
        ]
        for entry, path in zip(entries, paths[start:], strict=False):
            entry |= {
                "path": str(path.relative_to(self.server.folder)),
                "size": path.stat().st_size,
            }
        following = f"{self.server.url}{url.path}?recursive={recursive}&cursor={start + _PAGE}"
        more = {"Link": f'<{following}>; rel="next"'} if start + _PAGE < len(paths) else {}
        self.reply(200, json.dumps(entries).encode(), more)

    def reply(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def hub_serving(folder):
    """`calls` counts requests by kind, and `limited` gives the numbers of those that get a 429."""
    with ThreadingHTTPServer((LOOPBACK, 0), _Handler) as hub:
        hub.folder, hub.calls, hub.limited, hub.reset = folder, Counter(), {}, 0
        hub.url = f"http://{LOOPBACK}:{hub.server_port}"
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
