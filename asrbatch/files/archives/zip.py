"""A zip's directory, and its members, which a worker reads without loading that directory."""

import io
import struct
import zipfile
from collections.abc import Iterator
from typing import Any
from zlib import crc32

from asrbatch.errors import BadAudio
from asrbatch.files.archives.blocks import Blocks
from asrbatch.files.archives.inflate import EXPANDS, Pieces, inflate, most_expanded

ZIP_MAGICS = (b"PK\3\4", b"PK\5\6")  # the second starts an empty one
_HEADER = struct.Struct("<4s2xHH4x4s8xHH")
_DESCRIPTOR_MAGIC = b"PK\7\x08"
_ENCRYPTED, _CRC_FOLLOWS, _UTF_8_NAME = 0x1, 0x8, 0x800
_PIECE_BYTES = 1 << 20


def zip_members(file: Blocks) -> list[tuple[bytes | str, int, int]]:
    """Each file's name (bytes, if in no stated encoding), header position and size, in order."""
    try:
        entries = zipfile.ZipFile(_Seekable(file)).infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError, struct.error):
        raise BadAudio("truncated or damaged: the zip's directory cannot be read") from None
    members: list[tuple[bytes | str, int, int]] = []
    for entry in sorted(entries, key=lambda entry: entry.header_offset):
        name = entry.orig_filename
        if entry.flag_bits & _ENCRYPTED:
            raise BadAudio("unsupported format: it has a password, so unpack it")
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise BadAudio("unsupported format: it is not compressed with deflate, so unpack it")
        if entry.file_size > most_expanded(entry.compress_size):
            raise BadAudio(f"{EXPANDS} in {name}")
        if not name.endswith(("/", "\\")):
            raw = name if entry.flag_bits & _UTF_8_NAME else name.encode("cp437")
            members.append((raw, entry.header_offset, entry.file_size))
    if sum(size for _, _, size in members) > most_expanded(file.size):
        raise BadAudio(EXPANDS)
    return members


def unzip(file: Blocks, offset: int, size: int) -> Iterator[bytes | memoryview]:
    """A member in pieces. The last one comes only once the checksum has been compared."""
    header = file.read(offset, _HEADER.size) if offset >= 0 else b""
    if len(header) < _HEADER.size or header[:4] != ZIP_MAGICS[0]:
        raise BadAudio("damaged: a member's header is not where the zip's directory says")
    _, flags, method, stated, name_bytes, extra_bytes = _HEADER.unpack(header)
    start = offset + _HEADER.size + name_bytes + extra_bytes
    pieces = _stored(file, start, size) if method == zipfile.ZIP_STORED else inflate(file, start)
    held: bytes | memoryview = b""
    checksum = 0
    try:
        while size >= 0:
            if piece := next(pieces):
                yield held
                held, checksum, size = piece, crc32(piece, checksum), size - len(piece)
    except StopIteration as end:
        if flags & _CRC_FOLLOWS:
            stated = bytes(file.read(end.value, 8)).removeprefix(_DESCRIPTOR_MAGIC)[:4]
    if size or checksum != int.from_bytes(stated, "little"):
        raise BadAudio("damaged: a member fails the zip's checksum")
    yield held


def _stored(file: Blocks, start: int, size: int) -> Pieces:
    for done in range(0, size, _PIECE_BYTES):
        yield file.read(start + done, min(_PIECE_BYTES, size - done))
    return start + size


class _Seekable(io.RawIOBase):
    def __init__(self, file: Blocks) -> None:
        self._file, self._position = file, 0

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._file.size)[whence])
        return self._position
