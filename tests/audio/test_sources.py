import errno
import os
import time
import tracemalloc

import fsspec
import psutil
import pytest
from fsspec.implementations.local import LocalFileSystem

from asrbatch.audio import Span, byte_reader
from asrbatch.errors import StorageError
from tests.audio.helpers import (
    RATE,
    assert_cause,
    assert_same,
    decode,
    encode,
    ffmpeg,
    read,
    read_spans,
    speech,
    wav,
)
from tests.support import need_program


def run(command, span=Span()):  # noqa: B008
    return read(command, span, command=True)


@pytest.mark.parametrize(
    ("format", "subtype", "seconds"),
    [
        *((name, None, 1) for name in ("WAV", "NIST", "FLAC", "MP3", "OGG")),
        *((name, "PCM_24", 250) for name in ("WAV", "NIST", "FLAC")),
    ],
)
def test_a_command_may_print_any_format(save, format, subtype, seconds):
    data = encode(speech(seconds) / 40000, format, subtype)
    assert_same(run(f"cat {save(data)}"), decode(data))


def test_pipes_as_kaldi_recipes_write_them(save):
    flac, sox, ffmpeg = map(need_program, ["flac", "sox", "ffmpeg"])
    path = save(encode(speech(3), "FLAC"), "clip.flac")
    assert_same(run(f"{flac} -c -d -s {path}"), speech(3))
    assert_same(run(f"{ffmpeg} -i {path} -f wav -"), speech(3))
    assert_same(run(f"{flac} -c -d -s {path} | {sox} -t wav - -t wav - trim 0 1"), speech(1))
    assert len(run(f"{sox} {path} -t wav - speed 1.5")) == 2 * RATE


@pytest.mark.parametrize("size", [3200, 10**6])
def test_a_successful_command_may_misjudge_its_length(save, size):
    assert_same(run(f"cat {save(wav(speech(2), size))}"), speech(2))


@pytest.mark.parametrize("seconds", [0, 1, 300])
def test_a_failed_command_is_reported_whatever_it_printed(save, seconds):
    command = f"cat {save(wav(speech(seconds)))}; seq 99999 >&2; echo it broke >&2; exit 7"
    assert run(command) == "command failed: exit status 7: it broke"


def test_other_failures():
    assert run("true") == "command failed: it printed nothing"
    assert run("kill -9 $$") == "command failed: killed by signal 9"
    assert_cause(run("no-such-program"), "command failed: exit status 127")
    assert_cause(run("a\0b"), "command failed")
    assert_cause(run("yes"), "not audio")


@pytest.mark.parametrize(
    "arguments",
    [
        "--password=hunter2",
        "--api-key hunter2",
        "-u me:hunter2",
        "-H 'Authorization: Bearer hunter2'",
        "-H 'X-Auth-Token: hunter2'",
        "https://me:hunter2@host.invalid/a.wav",
        "'https://host.invalid/a.wav?signature=hunter2'",
        "$HIDDEN",
    ],
)
def test_a_cause_repeats_no_secret(monkeypatch, arguments):
    monkeypatch.setenv("HIDDEN", "hunter2")
    cause = run(f"echo cannot fetch {arguments} >&2; false")
    assert_cause(cause, "command failed: exit status 1: cannot fetch")
    assert "hunter2" not in cause


@pytest.mark.parametrize("span", [Span(0, 1), Span()])
def test_no_process_or_descriptor_is_left(save, tmp_path, span):
    head, note = save(wav(speech(1), 0)), tmp_path / "pid"
    descriptors = psutil.Process().num_fds()
    command = f"sleep 99 & echo $! > {note}; cat {head} /dev/zero"
    pieces = read_spans(command, [span], RATE, command=True)
    next(pieces)
    pieces.close()
    assert psutil.Process().num_fds() <= descriptors
    deadline = time.monotonic() + 5
    with pytest.raises(psutil.NoSuchProcess):
        sleeper = psutil.Process(int(note.read_text()))
        while time.monotonic() < deadline:
            if sleeper.status() == psutil.STATUS_ZOMBIE:
                raise psutil.NoSuchProcess(sleeper.pid)


@pytest.mark.parametrize("command", [False, True])
def test_memory_does_not_follow_length(save, command):
    path, hours = save(wav(speech(0), 0), "long.wav"), 2
    os.truncate(path, 44 + hours * 3600 * RATE * 2)
    tracemalloc.start()
    pieces = read_spans(f"cat {path}" if command else str(path), [Span()], RATE, command=command)
    lengths = [len(piece.samples) for piece in pieces]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (sum(lengths), max(lengths)) == (hours * 3600 * RATE, 60 * RATE)
    assert peak < 20e6


class Remote(LocalFileSystem):
    """Counts requests, and raises `fault` for those whose numbers are in `failing`."""

    cachable = False
    requests, failing, fault = 0, (), None

    def cat_file(self, path, start=None, end=None):
        Remote.requests += 1
        if Remote.requests in Remote.failing:
            raise Remote.fault
        if start >= os.path.getsize(path):
            raise OSError(errno.EINVAL, "The requested range is not satisfiable")
        return super().cat_file(path, start, end)

    @classmethod
    def _strip_protocol(cls, path):
        return path.removeprefix("remote://")


@pytest.fixture
def remote(monkeypatch):
    fsspec.register_implementation("remote", Remote, clobber=True)
    monkeypatch.setattr("asrbatch.files.retry.RETRY_DELAYS_S", (0,))
    Remote.requests, Remote.failing = 0, ()
    return Remote


def test_a_short_remote_file_costs_one_request(save, remote):
    assert_same(read(f"remote://{save(encode(speech(30), 'FLAC'))}"), speech(30))
    assert remote.requests == 1
    assert read(f"remote://{save(b'')}") == "empty file"
    assert read("remote:///absent.wav") == "missing file"


@pytest.mark.parametrize("format", ["wav", "flac", "mp3", "ogg", "aiff", "m4a"])
def test_a_storage_fault_at_any_request_is_never_a_short_file(
    tmp_path, remote, monkeypatch, capfd, format
):
    path = tmp_path / f"clip.{format}"
    ffmpeg(wav(speech(4)), output=path)
    expected = read(path)
    monkeypatch.setattr(byte_reader.RemoteFile, "read_ahead", 2000)
    assert_same(read(f"remote://{path}"), expected)
    count = remote.requests
    assert count > 1
    for number in range(2, count + 1):
        remote.requests, remote.failing, remote.fault = 0, [number], ConnectionResetError()
        assert_same(read(f"remote://{path}"), expected)
        for fault, raised in [
            (ConnectionResetError(), StorageError),
            (FileNotFoundError(), StorageError),
            (KeyboardInterrupt(), KeyboardInterrupt),
        ]:
            remote.requests, remote.failing, remote.fault = 0, range(number, 999), fault
            with pytest.raises(raised):
                read(f"remote://{path}")
    assert not capfd.readouterr().err


def test_a_failing_disk_is_no_bad_file(save, monkeypatch):
    def fail(*_):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr("asrbatch.files.retry.RETRY_DELAYS_S", (0,))
    monkeypatch.setattr(os, "preadv", fail)
    for seconds in (1, 200):
        with pytest.raises(StorageError, match="Input/output error"):
            read(save(wav(speech(seconds))))
