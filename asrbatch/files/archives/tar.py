"""Walks a tar's headers. `tarfile` takes ten times as long, and lets a cut tar end quietly."""

import posixpath
import re
from collections.abc import Iterator
from zlib import adler32

from asrbatch.errors import BadAudio
from asrbatch.files.archives.blocks import Stream

_BLOCK = 512
_RECORD = 20 * _BLOCK  # tar pads an archive to a multiple of this, unless told otherwise
_END_BYTES = 2 * _BLOCK
_MOST_PADDING = _MOST_HEADER_BYTES = 4 << 20
_ZEROS = bytes(_BLOCK)
_ADLER_MODULUS, _EIGHT_SPACES = 65521, 8 * ord(" ")
_FILES, _HARD_LINK, _SOFT_LINK, _FOLDER, _SPARSE = b"0\x007", *b"125S"
_PAX, _LONG_NAME, _LONG_LINK = b"xLK"
_PAX_FIELD = re.compile(rb"(?m)^\d+ (path|linkpath|size|GNU\.sparse)[\w.]*=(.*)$")


class TarWalk:
    """Iterating gives each file's name, and the position and size of its bytes."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self.links: dict[bytes, bytes] = {}  # each one's target
        self.has_folders = False

    def __iter__(self) -> Iterator[tuple[bytes, int, int]]:
        read, position, extended = self._stream.read, 0, dict[bytes, bytes]()
        known: dict[bytes, int] = {}
        while True:
            header = bytes(read(position, _BLOCK))
            if header == _ZEROS:
                position, header = self._after_end(position)
                if not header:
                    return
            # Python's writers put an equal header, for its exact time, before every member.
            size = known.get(header) or _checked_size(header, position)
            kind, position = header[156], position + _BLOCK
            if kind in (_PAX, _LONG_NAME, _LONG_LINK):
                data = bytes(read(position, min(size, _MOST_HEADER_BYTES)))
                known = {header: size}
                if kind != _PAX:
                    extended[b"path" if kind == _LONG_NAME else b"linkpath"] = _text(data)
                elif data.count(b"=") != data.count(b"time="):
                    extended.update(_PAX_FIELD.findall(data))
            else:
                name = extended.get(b"path") or _name(header)
                if extended and extended.get(b"size", b"").isdigit():
                    size = int(extended[b"size"])
                if kind == _SPARSE or b"GNU.sparse" in extended:
                    raise BadAudio("unsupported format: it was packed with tar --sparse")
                if kind == _FOLDER or name.endswith(b"/"):
                    self.has_folders, size = True, 0
                elif kind in _FILES:
                    yield name, position, size
                elif kind in (_HARD_LINK, _SOFT_LINK):
                    folder = posixpath.dirname(name) if kind == _SOFT_LINK else b""
                    target = extended.get(b"linkpath") or _text(header[157:257])
                    self.links[name], size = posixpath.join(folder, target), 0
                extended = {}
            position += size + -size % _BLOCK

    def _after_end(self, start: int) -> tuple[int, bytes]:
        """The first header of a tar that `cat` has joined to this one, if there is any."""
        position, header = start, _ZEROS
        while header == _ZEROS and position - start <= _MOST_PADDING:
            position += _BLOCK
            header = bytes(self._stream.read(position, _BLOCK))
        padding = position - start - _END_BYTES
        record = _RECORD if padding < _RECORD else 1 << padding.bit_length()
        # An interrupted download can leave zeros where the members should be.
        if header:
            is_padding = padding == 0 or (0 < padding < _RECORD and position % _RECORD == 0)
        else:
            is_padding = padding < _RECORD or position % record == 0 < start % record
        if not is_padding:
            raise BadAudio(f"damaged: it holds only zeros from byte {start:,}")
        return position, header


def _checked_size(header: bytes, position: int) -> int:
    if len(header) < _BLOCK:
        raise BadAudio("truncated: it ends before a tar's closing mark")
    try:
        # Adler-32's lower half is the sum of the bytes. The checksum counts itself as spaces.
        stated = header[148:156]
        total = (adler32(header) & 0xFFFF) - (adler32(stated) & 0xFFFF) + _EIGHT_SPACES
        if (total - int(stated.strip(b" \0"), 8)) % _ADLER_MODULUS == 0:
            if header[124] == 0x80:  # GNU's form for 8 GB or more
                return int.from_bytes(header[125:136])
            return abs(int(header[124:136].strip(b" \0") or b"0", 8))
    except ValueError:
        pass
    raise BadAudio(f"damaged: there is no tar header at byte {position:,}")


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _name(header: bytes) -> bytes:
    if header[345] and header[257:263] == b"ustar\0":
        return _text(header[345:500]) + b"/" + _text(header[:100])
    return header[:100].partition(b"\0")[0]
