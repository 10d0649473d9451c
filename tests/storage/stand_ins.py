"""Small loopback servers that answer as S3, GCS and Azure document it, for the real clients."""

import email
import json
import re
import threading
import time
import zlib
from datetime import UTC, datetime
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

from tests.servers import LOOPBACK

BUCKET = "speech"


class StandIn(ThreadingHTTPServer):
    """One bucket. `refuse(request)` may give a (status, code) to answer with instead."""

    request_queue_size = 128

    def __init__(self, handler):
        super().__init__((LOOPBACK, 0), handler)
        self.endpoint = f"http://{LOOPBACK}:{self.server_port}"
        self.objects, self.times, self.requests = {}, {}, []
        self.refuse = lambda request: None
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass  # clients hang up on it


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_any(self):
        url = urlsplit(self.path)
        self.place, self.query = url.path, dict(parse_qsl(url.query))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.objects = self.server.objects
        self.server.requests.append((self.command, unquote(self.path)))
        refusal = self.server.refuse(self)
        self.fail(*refusal) if refusal else self.answer()

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_any

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=None):
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def fail(self, status, code):
        body = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>"
        self.reply(status, body, {"x-ms-error-code": code, "Content-Type": "application/xml"})

    def store(self, key, data):
        self.server.times[key], self.objects[key] = time.time(), data

    def etag(self, key):
        return f'"{zlib.crc32(self.objects.get(key, b""))}"'

    def facts(self, key):
        date = formatdate(self.server.times.get(key, 0), usegmt=True)
        return {"ETag": self.etag(key), "Last-Modified": date, "x-ms-blob-type": "BlockBlob"}

    def download(self, key):
        data, span = self.objects[key], self.headers.get("x-ms-range") or self.headers["Range"]
        if not span:
            return self.reply(200, data, self.facts(key))
        first, last = span.removeprefix("bytes=").split("-")
        if not (part := data[int(first) : int(last or len(data)) + 1]):
            return self.fail(416, "InvalidRange")
        where = f"bytes {first}-{int(first) + len(part) - 1}/{len(data)}"
        self.reply(206, part, self.facts(key) | {"Content-Range": where})

    def listing(self):
        """The keys, and the folders that the delimiter makes."""
        prefix, after = self.query.get("prefix", ""), self.query.get("start-after", "")
        keys = [key for key in sorted(self.objects) if key.startswith(prefix) and key > after]
        deep = [k for k in keys if self.query.get("delimiter") and "/" in k[len(prefix) :]]
        folders = {key[: key.index("/", len(prefix)) + 1] for key in deep}
        return [key for key in keys if key not in deep], sorted(folders)


class S3(Handler):
    def answer(self):
        key = unquote(self.place).removeprefix(f"/{BUCKET}").removeprefix("/")
        if not key:
            keys, folders = self.listing()
            rows = [
                f"<Contents><Key>{escape(k)}</Key><Size>{len(self.objects.get(k, b''))}</Size>"
                f"<ETag>{self.etag(k)}</ETag><LastModified>2026-01-01T00:00:00Z</LastModified>"
                "</Contents>"
                for k in keys
            ]
            rows += [f"<CommonPrefixes><Prefix>{f}</Prefix></CommonPrefixes>" for f in folders]
            return self.reply(200, f"<R><IsTruncated>false</IsTruncated>{''.join(rows)}</R>")
        if self.command == "PUT":
            source = unquote(self.headers.get("x-amz-copy-source", "")).partition(f"{BUCKET}/")[2]
            if self.headers["If-None-Match"] and key in self.objects:
                return self.fail(412, "PreconditionFailed")
            self.store(key, self.objects[source] if source else self.body)
            return self.reply(200, "<CopyObjectResult/>" if source else "", self.facts(key))
        if self.command == "DELETE":
            self.objects.pop(key, None)
            return self.reply(204)
        self.download(key) if key in self.objects else self.fail(404, "NoSuchKey")


class Gcs(Handler):
    def fail(self, status, code):
        self.json({"error": {"code": status, "message": code}}, status)

    def json(self, value, status=200):
        self.reply(status, json.dumps(value), {"Content-Type": "application/json"})

    def resource(self, key):
        written = self.server.times.get(key, 0)
        date = datetime.fromtimestamp(written, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        named = {"kind": "storage#object", "bucket": BUCKET, "name": key, "etag": self.etag(key)}
        size, generation = str(len(self.objects.get(key, b""))), str(int(written * 1e6))
        return named | {"size": size, "generation": generation, "updated": date}

    def answer(self):
        bucket, *rest = map(unquote, self.place.partition("/v1/b/")[2].rstrip("/").split("/"))
        if bucket != BUCKET:
            return self.fail(404, "The specified bucket does not exist.")
        if not rest:
            return self.json({"kind": "storage#bucket", "name": bucket})
        if len(rest) == 1 and self.command == "GET":
            keys, folders = self.listing()
            items = list(map(self.resource, keys))
            return self.json({"kind": "storage#objects", "items": items, "prefixes": folders})
        if len(rest) == 1:
            boundary = email.message_from_string(str(self.headers)).get_boundary().encode()
            _, head, data = self.body.split(b"--" + boundary, 2)
            key = json.loads(head[head.index(b"{") :])["name"]
            if self.query.get("ifGenerationMatch") == "0" and key in self.objects:
                return self.fail(412, "Precondition Failed")
            data = re.split(rb"\r?\n\r?\n", data, maxsplit=1)[1]
            self.store(key, data[: data.rindex(b"\n--" + boundary)])
            return self.json(self.resource(key))
        if (key := rest[1]) not in self.objects:
            return self.fail(404, "No such object")
        if "rewriteTo" in rest:
            self.store(rest[-1], self.objects[key])
            return self.json({"done": True, "resource": self.resource(rest[-1])})
        if self.command == "DELETE":
            del self.objects[key]
            return self.reply(204)
        self.download(key) if self.query.get("alt") == "media" else self.json(self.resource(key))


class Azure(Handler):
    def answer(self):
        _, _, container, key = f"{unquote(self.place)}/".split("/", 3)
        if container != BUCKET:
            return self.fail(404, "ContainerNotFound")
        if self.query.get("comp") == "list":
            return self.list_blobs()
        if not (key := key.removesuffix("/")):
            return self.reply(200, headers=self.facts(""))
        if source := self.headers["x-ms-copy-source"]:
            if (source := unquote(source).partition(f"/{BUCKET}/")[2]) not in self.objects:
                return self.fail(404, "CannotVerifyCopySource")
            self.store(key, self.objects[source])
            return self.reply(202, headers=self.facts(key) | {"x-ms-copy-status": "success"})
        if self.command == "PUT":
            if self.headers["If-None-Match"] and key in self.objects:
                return self.fail(409, "BlobAlreadyExists")
            self.store(key, self.body)
            return self.reply(201, headers=self.facts(key))
        if key not in self.objects:
            return self.fail(404, "BlobNotFound")
        if self.command == "DELETE":
            del self.objects[key]
            return self.reply(202)
        self.download(key)

    def list_blobs(self):
        keys, folders = self.listing()
        rows = [
            f"<Blob><Name>{escape(key)}</Name><Properties><Etag>{self.etag(key)}</Etag>"
            f"<Last-Modified>{self.facts(key)['Last-Modified']}</Last-Modified>"
            f"<Content-Length>{len(self.objects.get(key, b''))}</Content-Length>"
            "<BlobType>BlockBlob</BlobType></Properties><Metadata/></Blob>"
            for key in keys
        ]
        rows += [f"<BlobPrefix><Name>{escape(name)}</Name></BlobPrefix>" for name in folders]
        body = (
            f'<EnumerationResults ServiceEndpoint="{self.server.endpoint}" '
            f'ContainerName="{BUCKET}"><Blobs>{"".join(rows)}</Blobs><NextMarker/>'
            "</EnumerationResults>"
        )
        self.reply(200, body, {"Content-Type": "application/xml"})
