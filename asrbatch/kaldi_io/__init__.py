"""Kaldi's matrices and archives, to and from bytes: binary, compressed and text.

This is not left to kaldiio, whose readers run commands and unpickle what an archive names.
"""

import io
import re
import struct
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from asrbatch.errors import AsrbatchError
from asrbatch.kaldi_io.compression import Quantized, expand, expand_evenly

BINARY = b"\0B"
MAX_COLUMNS = 1 << 20
MAX_KEY_BYTES = 4096

_PLAIN: dict[bytes, np.dtype] = {b"FM ": np.dtype("<f4"), b"DM ": np.dtype("<f8")}
_BYTE = np.dtype("u1")
_COMPRESSED: dict[bytes, np.dtype] = {b"CM ": _BYTE, b"CM2 ": np.dtype("<u2"), b"CM3 ": _BYTE}
_PLAIN_SIZES = struct.Struct("<bibi")
_COMPRESSED_HEADER = struct.Struct("<ffii")
_LARGEST_RANGE = 1e38  # within float32, so that expanding never overflows
_KEY = re.compile(rb"\s*(\S+)[ \t]")
_READ_BYTES = 1 << 26


class FormatError(AsrbatchError):
    """Bytes are not what Kaldi would have written. The caller knows which file they came from."""


class _Header(NamedTuple):
    token: bytes
    dtype: np.dtype
    rows: int
    columns: int
    low: float = 0.0
    span: float = 0.0

    @property
    def row_bytes(self) -> int:
        return self.columns * self.dtype.itemsize

    @property
    def quantile_bytes(self) -> int:
        return 8 * self.columns if self.token == b"CM " else 0


def numbers_text(values: Iterable[float]) -> str:
    return "".join([f"{value:.7g} " for value in values])


def matrix_header(matrix: np.ndarray, rows: int) -> bytes:
    """What precedes the values of a binary matrix with `rows` rows like those of `matrix`."""
    token = b"DM " if matrix.itemsize == 8 else b"FM "
    return BINARY + token + _PLAIN_SIZES.pack(4, rows, 4, matrix.shape[1])


def matrix_bytes(matrix: np.ndarray, binary: bool = True) -> bytes:
    """A float32 or float64 matrix as a file of its own, or as it follows a key in an archive."""
    if binary:
        return matrix_header(matrix, len(matrix)) + matrix.tobytes()
    row = "\n  " + "%.7g " * matrix.shape[1]
    return f" [{row * len(matrix) % tuple(matrix.ravel().tolist()) or ' '}]\n".encode()


def read_key(stream: io.BufferedReader) -> str | None:
    """An archive's next key, leaving the stream at its matrix; None at the end."""
    if match := _KEY.match(stream.peek(), 0, MAX_KEY_BYTES):
        word = stream.read(match.end()).strip()
    else:  # the key straddles the stream's buffer, or there is none
        word = b""
        while (byte := stream.read(1)) and len(word) < MAX_KEY_BYTES:
            if word and byte.isspace():
                break
            word += byte.strip()
        if not word:
            return None
    if word.startswith(BINARY) or word == b"[":
        raise FormatError("it holds a matrix without a key, so it is not an archive")
    try:
        return word.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise FormatError("a key is not UTF-8 text") from None


def read_matrix(stream: io.BufferedReader, rows: slice | None = None) -> np.ndarray:
    """The matrix at the stream's position: float64 if stored so or as text, otherwise float32.

    With `rows`, only those are read, cut to the matrix's length, and the stream must be seekable.
    """
    matrix = read_stored(stream, rows)
    return expand([matrix])[0] if isinstance(matrix, Quantized) else matrix


def read_stored(stream: io.BufferedReader, rows: slice | None = None) -> np.ndarray | Quantized:
    """The same, but a Quantized is left for the caller to expand among others."""
    header = _read_header(stream)
    if header is None:
        return _parse_text(_read_text(stream))[rows or slice(None)]
    first, count = 0, header.rows
    if rows:
        first, end, _ = rows.indices(count)
        count = max(end - first, 0)
    if header.token == b"CM ":
        return _read_quantized(stream, header, first, count)
    if first:
        stream.seek(first * header.row_bytes, io.SEEK_CUR)
    values = np.frombuffer(_read(stream, count * header.row_bytes), header.dtype)
    if header.token in _COMPRESSED:
        values = expand_evenly(values, header.low, header.span)
    return values.reshape(count, header.columns)


def skip_matrix(stream: io.BufferedReader) -> None:
    header = _read_header(stream)
    if header is None:
        _read_text(stream)
    else:
        stream.seek(header.quantile_bytes + header.rows * header.row_bytes, io.SEEK_CUR)


def _read(stream: io.BufferedReader, size: int) -> bytes:
    data = stream.read(min(size, _READ_BYTES))
    if len(data) == size:
        return data
    # In steps, so that a damaged size cannot claim more memory than the file holds.
    pieces = [data]
    while size := size - len(pieces[-1]):
        pieces.append(stream.read(min(size, _READ_BYTES)))
        if not pieces[-1]:
            raise FormatError("the file ends inside a matrix")
    return b"".join(pieces)


def _read_header(stream: io.BufferedReader) -> _Header | None:
    """None, with nothing consumed, if what follows is not binary."""
    if stream.peek()[:1] != b"\0":
        return None
    start = _read(stream, 5)
    token = start[2:] + (_read(stream, 1) if start[2:] in (b"CM2", b"CM3") else b"")
    if start[:2] == BINARY and token in _PLAIN:
        _, rows, _, columns = _PLAIN_SIZES.unpack(_read(stream, _PLAIN_SIZES.size))
        header = _Header(token, _PLAIN[token], rows, columns)
    elif start[:2] == BINARY and token in _COMPRESSED:
        low, span, rows, columns = _COMPRESSED_HEADER.unpack(_read(stream, _COMPRESSED_HEADER.size))
        if not abs(low) + abs(span) < _LARGEST_RANGE:
            raise FormatError("a compressed matrix holds NaN or infinite values")
        header = _Header(token, _COMPRESSED[token], rows, columns, low, span)
    elif token in (b"FV ", b"DV "):
        raise FormatError("it holds a vector where a matrix is needed")
    else:
        raise FormatError("no Kaldi matrix starts there")
    if rows < 0 or not 0 <= columns <= MAX_COLUMNS or (rows and not columns):
        raise FormatError(f"a matrix claims an impossible size, {rows} x {columns}")
    return header


def _read_quantized(
    stream: io.BufferedReader, header: _Header, first: int, count: int
) -> Quantized:
    quantiles = _read(stream, header.quantile_bytes)
    if count == header.rows:
        data = _read(stream, count * header.columns)
    else:
        start, columns = stream.tell() + first, []
        for column in range(header.columns):
            stream.seek(start + column * header.rows)
            columns.append(_read(stream, count))
        data = b"".join(columns)
    codes = np.ndarray((header.columns, count), _BYTE, data).T
    return Quantized(header.low, header.span, quantiles, codes)


def _read_text(stream: io.BufferedReader) -> bytes:
    """What stands between the next pair of brackets."""
    while stream.peek()[:1].isspace():
        stream.read(1)
    if stream.read(1) != b"[":
        raise FormatError("no Kaldi matrix starts there")
    pieces = []
    while (end := (ahead := stream.peek()).find(b"]")) < 0:
        if not ahead or b"\0" in ahead:
            raise FormatError("a text matrix has no closing ]")
        pieces.append(stream.read(len(ahead)))
    return b"".join([*pieces, stream.read(end + 1)[:-1]])


def _parse_text(text: bytes) -> np.ndarray:
    rows = [row for row in text.replace(b";", b"\n").splitlines() if row.strip()]
    try:
        return np.loadtxt(rows, ndmin=2, comments=None) if rows else np.empty((0, 0))
    except ValueError:
        raise FormatError("a text matrix has uneven rows, or a word that is no number") from None
