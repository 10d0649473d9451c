"""Kaldi's tables of matrices, named as its programs name them: `scp:feats.scp`, `ark,t:-`."""

import fcntl
import io
import os
import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from typing import IO

import numpy as np

from asrbatch import files, kaldi_io
from asrbatch.errors import AsrbatchError, UsageError
from asrbatch.files.specifiers import split_specifier
from asrbatch.kaldi_io import archive
from asrbatch.kaldi_io.writer import ArkWriter

Table = Iterable[tuple[str, np.ndarray]]

_STREAM_BUFFER_BYTES = 1 << 16
_PIPE_BYTES = 1 << 20


def _refuse_command(name: str) -> None:
    if name.strip().startswith("|") or name.strip().endswith("|"):
        raise UsageError(f"{name!r} is a command, and none is run; pipe it in the shell and name -")


def open_input(name: str, usual_name: str) -> io.BufferedReader:
    """A file or URL, or standard input for `-`. `usual_name` is suggested for a folder."""
    _refuse_command(name)
    if name == "-":
        return io.BufferedReader(io.FileIO(sys.stdin.fileno(), closefd=False), _STREAM_BUFFER_BYTES)
    try:
        return files.open_seekable(files.resolve(name))
    except FileNotFoundError:
        raise AsrbatchError(f"{name} does not exist; check the path") from None
    except IsADirectoryError:
        raise AsrbatchError(
            f"{name} is a folder; name a file in it, such as {usual_name}"
        ) from None


def open_output(name: str) -> AbstractContextManager[IO[bytes]]:
    """A file that appears whole or not at all, or standard output for `-`."""
    _refuse_command(name)
    if name == "-":
        with suppress(AttributeError, OSError):  # a larger pipe, for fewer context switches
            fcntl.fcntl(sys.stdout, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        return nullcontext(sys.stdout.buffer)
    location = files.resolve(name)
    if os.path.isdir(location):
        raise UsageError(f"{name} is a folder; name the file to write")
    if location.startswith("/dev/std") or (
        os.path.exists(location) and not os.path.isfile(location)
    ):
        return open(location, "wb")  # a device or a pipe, which must not be replaced
    location = location if files.is_url(location) else os.path.realpath(location)
    return files.open_write(location, tidy=True)


def read_table(specifier: str, output: str) -> Table:
    """Each key with its float32 features, from an ark or an scp, one at a time.

    An scp may not point into the table `output`, which is about to be replaced.
    """
    flags, name = split_specifier(specifier)
    with open_input(name, "feats.scp") as stream:
        try:
            if "ark" in flags or ("scp" not in flags and archive.is_ark(stream)):
                yield from _intact(archive.read_ark(stream), "ark", "p" in flags)
            else:
                lines = io.TextIOWrapper(stream, "utf-8")
                entries = _refuse_overwrite(archive.list_scp(lines, files.resolve(name)), output)
                yield from _intact(archive.read_entries(entries), "scp", "p" in flags)
        except kaldi_io.FormatError as error:
            raise AsrbatchError(
                f"{name} cannot be read as Kaldi features: {error}; name a feats.scp or an ark"
            ) from None
        except UnicodeDecodeError:
            raise AsrbatchError(
                f"{name} is neither a Kaldi archive nor a UTF-8 scp; if it is compressed, "
                "pipe it from gunzip -c and name ark:-"
            ) from None


def _refuse_overwrite(entries: Iterable[archive.Entry], output: str) -> Iterable[archive.Entry]:
    written, checked = os.path.realpath(files.resolve(_output_names(output)[0])), ""
    for entry in entries:
        if entry.ark != checked and os.path.realpath(checked := entry.ark) == written:
            raise UsageError(f"{entry.ark} holds the input's features; write to another file")
        yield entry


def _intact(entries: Iterable[tuple[str, np.ndarray | str]], kind: str, permissive: bool) -> Table:
    for id, matrix in entries:
        if not isinstance(matrix, str):
            yield id, matrix
        elif permissive:
            print(f"asrbatch: skipped {id}: {matrix}", file=sys.stderr)
        else:
            raise AsrbatchError(f"{id}: {matrix}; fix it, or skip bad matrices with {kind},p:")


def _output_names(specifier: str) -> tuple[str, str | None]:
    """The ark, and the scp if one is wanted."""
    flags, name = split_specifier(specifier)
    if "scp" not in flags and not name.endswith(".scp"):
        return name, None
    ark, _, scp = name.partition(",")
    if (
        [x for x in flags if x in ("ark", "scp")] != ["ark", "scp"]
        or ark == "-"
        or scp in ("", ark)
    ):
        raise UsageError(f"cannot write {specifier}; use ark,scp:OUT.ark,OUT.scp")
    return os.path.expanduser(ark), scp  # a shell leaves ark,scp:~/a alone, and so does Kaldi


def write_table(specifier: str, table: Table, binary: bool = True) -> int:
    """Write an ark, and an scp too for `ark,scp:A,B`. Returns the number of matrices."""
    flags, (ark_name, scp_name) = split_specifier(specifier)[0], _output_names(specifier)
    binary = "b" in flags or (binary and "t" not in flags)
    count = 0
    with ExitStack() as stack:
        scp = stack.enter_context(open_output(scp_name)) if scp_name else None
        file = stack.enter_context(open_output(ark_name))
        ark = stack.enter_context(ArkWriter(file, binary, overlap=True))
        for key, matrix in table:
            offset = ark.add(key, matrix)
            if scp:
                scp.write(f"{key} {ark_name}:{offset}\n".encode())
            count += 1
    return count
