"""Packs archives, and serves them over HTTP while counting."""

import io
import re
import tarfile
import threading
import zipfile
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from asrbatch.audio.sources import Address, audio_sources
from tests.corpus.helpers import read
from tests.servers import LOOPBACK


def as_bytes(content):
    return content.encode() if isinstance(content, str) else content


def tar(path, members, **settings):
    """`members` maps names to contents, or is such pairs. No folder gets an entry."""
    path.parent.mkdir(parents=True, exist_ok=True)
    mode = "w:gz" if path.suffix in (".gz", ".tgz") else "w"
    with tarfile.open(path, mode, **settings) as archive:
        for name, content in members.items() if isinstance(members, dict) else members:
            info = tarfile.TarInfo(name)
            info.size = len(as_bytes(content))
            archive.addfile(info, io.BytesIO(as_bytes(content)))
    return path


class _Cp949Info(zipfile.ZipInfo):
    def _encodeFilenameFlags(self):
        return self.filename.encode("cp949"), self.flag_bits & ~0x800  # the flag for UTF-8


def zipped(path, members, method=zipfile.ZIP_DEFLATED, cp949=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            info = (_Cp949Info if cp949 else zipfile.ZipInfo)(name)
            archive.writestr(info, as_bytes(content), method)
    return path


def packed_bytes(sources, keep=slice(None), **options):
    """The bytes that a worker reads for each id."""
    listed = read(sources, **options).table.sort_by(
        [("audio", "ascending"), ("member_offset", "ascending")]
    )
    listed = [row for row in listed.to_pylist() if not row["problem"]][keep]
    columns = ("audio", "member", "member_offset", "member_size", "seek_point")
    addresses = [Address(*map(row.get, columns)) for row in listed]
    found = {}
    openers = audio_sources()[listed[0]["source"]].open_all(addresses)
    for row, opener in zip(listed, openers, strict=True):
        with closing(opener()) as reader:
            found[row["id"]] = bytes(reader.read(0, reader.size))
    return found


@contextmanager
def serving(folder):
    """Gives the URL, and a list of each request's path and the bytes sent for it."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if not (path := folder / self.path.partition("?")[0][1:]).is_file():
                return self.send_error(404)
            data = path.read_bytes()
            wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
            self.send_response(206 if wanted else 200)
            data = data[int(wanted[1]) : int(wanted[2]) + 1] if wanted else data
            self.send_header("Content-Length", len(data))
            self.send_header("ETag", str(path.stat().st_mtime_ns))
            self.end_headers()
            if self.command == "GET":
                requests.append((self.path, len(data)))
                self.wfile.write(data)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://{LOOPBACK}:{server.server_port}", requests
        finally:
            server.shutdown()
