"""The output of a shell command, as in a Kaldi `wav.scp`."""

import errno
import glob
import os
import re
import select
import signal
import subprocess
import sys
import tempfile
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from string import Template
from typing import Any

from asrbatch import files
from asrbatch.audio.byte_reader import SHORT_FILE_BYTES, ByteReader, LocalFile, new_buffer
from asrbatch.audio.sources.base import Address, AudioSource
from asrbatch.errors import BadAudio, redact
from asrbatch.files.waits import Wait, cpu_seconds, stall_seconds

_MAX_MESSAGE_CHARACTERS = 200
# How long a command may print nothing, in units of the stall limit. One that computes, as sox
# does over a long recording before it prints, gets longer.
_IDLE_LIMIT, _BUSY_LIMIT = 4, 60
_BUSY_SHARE = 0.01  # of a core
_FILE_IN_COMMAND = re.compile(r"""'([^']+)'|"([^"]+)"|([^\s|<>;&()='"]*[./][^\s|<>;&()'"]*)""")
_CHANGE_OF_FOLDER = re.compile(r"""(?<![\w./-])cd\s+('[^']+'|"[^"]+"|[^\s|<>;&()]+)""")
_SECRET = re.compile(
    r"""(?ix)
    (?: = | (?<!\S) -(?:u|p|-user) \s* | (?:bearer|basic) \s+
      | (?:pass|pwd|token|secret|key|auth|cred|cookie) [\w-]* (?: :\s* | \s+ ) (?!bearer|basic) )
    ( "[^"]+" | '[^']+' | [^\s"'|;&]+ )"""
)


class Commands(AudioSource):
    name = "command"
    is_secret = True

    def __init__(self, directory: str) -> None:
        self._directory = directory

    def stamps(self, locations: Iterable[str]) -> Iterator[files.Stamp | None]:
        """A command changes when a local file that it names does."""
        for command in locations:
            paths = self._named_paths(command)
            found = list(filter(None, files.stamps(p for p in paths if not files.is_folder(p))))
            versions, changes = [stamp[:2] for stamp in found], [stamp.changed for stamp in found]
            yield files.Stamp(sum(stamp.size for stamp in found), repr(versions), repr(changes))

    def _named_paths(self, command: str) -> Iterator[str]:
        """With `~`, variables and wildcards expanded, and also from each folder after a `cd`."""
        variables = ChainMap({"PWD": self._directory}, os.environ)

        def expand(word: str) -> str:
            return os.path.expanduser(Template(word).safe_substitute(variables))

        folders = [self._directory]
        for word in _CHANGE_OF_FOLDER.findall(command):
            folders.append(os.path.join(folders[-1], expand(word.strip("\"'"))))
        for word in map("".join, _FILE_IN_COMMAND.findall(command)):
            if not files.is_url(word) and not word.startswith("/dev/"):
                for path in dict.fromkeys(os.path.join(folder, expand(word)) for folder in folders):
                    yield from (
                        [path] if os.path.lexists(path) or "\0" in path else sorted(glob.glob(path))
                    )

    def open(self, address: Address) -> ByteReader:
        return CommandOutput(address.location, self._directory)

    def digest(self, reader: ByteReader) -> int:
        return 0


class CommandOutput(ByteReader):
    """Read forwards only, except within the first window."""

    read_ahead = SHORT_FILE_BYTES
    lengths_are_guesses = True

    def __init__(self, command: str, directory: str) -> None:
        self._command, self._directory = command, directory
        self._restarted = False
        self.size = sys.maxsize
        self._received = 0
        self._copy: ByteReader | None = None
        # A file, since a pipe that nobody drains would stall a talkative command.
        self._messages = files.retrying(tempfile.gettempdir(), tempfile.TemporaryFile)
        self._start()

    def _start(self) -> None:
        directory = self._directory
        try:
            self._process: Any = subprocess.Popen(
                self._command,
                shell=True,
                cwd=directory if os.path.isdir(directory) else None,  # a node may lack it
                bufsize=0,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=self._messages,
                start_new_session=True,  # so that a whole pipeline can be ended
            )
        except (OSError, ValueError) as error:
            self._messages.close()
            if isinstance(error, OSError) and error.errno != errno.E2BIG:
                raise files.storage_error("starting a command", error) from None
            raise BadAudio("command failed: it is too long, or holds a null byte") from None

    def _fill(self, buffer: memoryview, start: int) -> int:
        if start < self._received:
            raise BadAudio("beyond the limits: a command printed over 4 MB of headers")
        self._discard_until(start)
        return self._receive(buffer)

    def _discard_until(self, position: int) -> None:
        while (count := min(position, self.size) - self._received) > 0:
            self._receive(new_buffer(min(count, 1 << 16)))

    def _receive(self, buffer: memoryview) -> int:
        filled = 0
        while filled < len(buffer) and self._received < self.size:
            self._await(self._has_output)
            count = self._process.stdout.readinto(buffer[filled:])
            filled += count
            self._received += count
            if not count:
                self.size = self._received
                self._check_status()
        return filled

    def _has_output(self, seconds: float) -> bool:
        poll = select.poll()
        poll.register(self._process.stdout, select.POLLIN)
        return bool(poll.poll(1000 * seconds))

    def _has_ended(self, seconds: float) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        return self._process.returncode is not None

    def _await(self, is_ready: Callable[[float], bool]) -> None:
        """Skip the recording if its command hangs; one that printed nothing gets a second try."""
        stall = stall_seconds()
        step, cpu, silent, idle = stall / 4, 0.0, 0.0, 0.0
        with Wait(None) as wait:
            while not is_ready(step):
                before, cpu = cpu, sum(cpu_seconds(self._process.pid))
                silent, idle = (
                    silent + step,
                    0 if cpu - before > _BUSY_SHARE * step else idle + step,
                )
                wait.what = self._describe()
                if idle < _IDLE_LIMIT * stall and silent < _BUSY_LIMIT * stall:
                    continue
                if self.size != sys.maxsize or self._received or self._restarted:
                    limit = _IDLE_LIMIT if idle >= _IDLE_LIMIT * stall else _BUSY_LIMIT
                    raise BadAudio(
                        f"command failed: it hung, with no output for {limit * stall:g} s"
                    )
                self._stop()
                self._start()
                self._restarted, cpu, silent, idle = True, 0, 0, 0

    def _describe(self) -> str:
        """Only its program, since the rest may hold credentials."""
        program = re.match(r"\s*([\w./-]+)(\s|$)", self._command)
        name = program[1] if program else "of a recording"
        return f"the command {name} (process {self._process.pid})"

    def _check_status(self) -> None:
        self._await(self._has_ended)
        status = self._process.returncode
        self._end_group()  # now, before another process can be given its number
        if status:
            ending = f"exit status {status}" if status > 0 else f"killed by signal {-status}"
            raise BadAudio(": ".join(filter(None, ["command failed", ending, self._last_line()])))

    def _last_line(self) -> str:
        self._messages.seek(max(0, self._messages.seek(0, os.SEEK_END) - (1 << 16)))
        lines = self._messages.read().decode(errors="replace").strip().splitlines() or [""]
        line = _mask_secrets(lines[-1], self._command)
        return "".join(c if c.isprintable() else " " for c in line[:_MAX_MESSAGE_CHARACTERS])

    def seekable(self) -> ByteReader:
        if self._window_start == 0 and len(self._window) == self.size:
            return self
        folder = tempfile.gettempdir()
        try:
            with tempfile.TemporaryFile() as file:
                while data := self.read(file.tell(), self.read_ahead):
                    file.write(data)
                file.flush()
                self._copy = LocalFile(os.dup(file.fileno()), self.size, folder)
        except OSError as error:
            raise files.storage_error(folder, error) from None
        return self._copy

    def finish(self) -> None:
        self._discard_until(sys.maxsize)

    def _end_group(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def _stop(self) -> None:
        if self._process.returncode is None:
            self._end_group()
        self._process.stdout.close()
        self._process.wait()

    def close(self) -> None:
        self._stop()
        self._messages.close()
        if self._copy:
            self._copy.close()


def _mask_secrets(message: str, command: str) -> str:
    """`message` without what it repeats of the command's credentials and variables."""
    secrets = [value.strip("\"'") for value in _SECRET.findall(command)]
    secrets += [os.environ.get(name, "") for name in re.findall(r"\$\{?(\w+)", command)]
    secrets += [secret.partition(":")[2] for secret in secrets]  # of user:password
    message = redact(message)
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) > 3:
            message = message.replace(secret, "***")
    return message
