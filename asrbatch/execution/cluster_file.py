"""Reads the YAML file that describes a batch cluster."""

import difflib
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import yaml
from dask.utils import parse_bytes

from asrbatch import files
from asrbatch.errors import UsageError

SYSTEMS = ("slurm", "pbs", "sge", "lsf")
_MAX_FILE_BYTES = 1 << 16
_MAX_COUNT = 10_000
_LEAST_BYTES_PER_CORE = 250e6
_REQUIRED = ("system", "cores", "memory")
_ALIASES = {
    **dict.fromkeys(["type", "kind", "scheduler"], "system"),
    "partition": "queue",
    "project": "account",
    "n_workers": "jobs",
}


@dataclass(frozen=True)
class ClusterFile:
    location: str
    system: str
    jobs: int
    cores: int  # of each job, and as many worker processes
    settings: dict[str, Any]  # the other keys, under dask-jobqueue's names where it has them
    lines: dict[str, int]  # of each key

    def refuse_unknown(self, jobqueue_keys: set[str]) -> None:
        known = sorted({*_READERS, *jobqueue_keys})
        for key in sorted(self.settings.keys() - set(known), key=self.lines.__getitem__):
            close = difflib.get_close_matches(key, known, n=1)
            hint = f"did you mean {close[0]}?" if close else "the keys are " + ", ".join(known)
            where = f"{self.location}, line {self.lines[key]}"
            raise UsageError(f"{where}: there is no key {key!r}; {hint}")


def _text(value: Any) -> str:
    if not isinstance(value, str) or "\n" in value.strip():
        raise ValueError("one value")
    return value.strip()


def _system(value: Any) -> str:
    if (name := _text(value).lower()) not in SYSTEMS:
        raise ValueError("one of " + ", ".join(SYSTEMS))
    return name


def _up_to(most: int) -> Callable[[Any], int]:
    def whole_number(value: Any) -> int:
        if not re.fullmatch("[0-9]{1,9}", _text(value)) or not 1 <= int(value) <= most:
            raise ValueError(f"a whole number from 1 to {most}")
        return int(value)

    return whole_number


def _memory(value: Any) -> int:
    if not re.fullmatch(r"(?i)[0-9]+(\.[0-9]+)?\s*[MGT](i?B)?", _text(value)):
        raise ValueError("a size with its unit, such as 16GB")
    return parse_bytes("".join(value.split()))


def _walltime(value: Any) -> int:
    # 01:30 is 90 seconds to Slurm and 90 minutes to LSF, so all three fields are needed.
    match = re.fullmatch(r"(?:([0-9]+)-)?([0-9]+):([0-5][0-9]):([0-5][0-9])", _text(value))
    days, hours, minutes, seconds = map(int, match.groups("0")) if match else (0, 0, 0, 0)
    if (total := ((days * 24 + hours) * 60 + minutes) * 60 + seconds) < 60:
        raise ValueError("a minute or more, as HH:MM:SS or DAYS-HH:MM:SS")
    return total


def _lines(value: Any) -> list[str]:
    lines = value.splitlines() if isinstance(value, str) else value
    if not isinstance(lines, list) or not all(isinstance(line, str) for line in lines):
        raise ValueError("a list of lines, with quotes around any that holds a colon")
    return list(filter(None, lines))


def _listener(value: Any) -> str:
    if not re.fullmatch(r"[\w.-]+:[0-9]{1,5}", _text(value)):
        raise ValueError("HOST:PORT, such as 127.0.0.1:8787")
    return _text(value)


# These keys are read as text, since to YAML 1:00:00 is a number and `no` is false. Any other key
# goes to dask-jobqueue as YAML reads it.
_READERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(["queue", "account", "interface", "scheduler_interface", "python"], _text),
    **dict.fromkeys(["log_directory", "shared_temp_directory"], _text),
    "system": _system,
    "cores": _up_to(_MAX_COUNT),
    "jobs": _up_to(_MAX_COUNT),
    "scheduler_port": _up_to(65535),
    "memory": _memory,
    "walltime": _walltime,
    "job_extra_directives": _lines,
    "job_script_prologue": _lines,
    "dashboard_address": _listener,
}


def read_cluster_file(location: str) -> ClusterFile:
    values: dict[str, Any] = {}
    lines: dict[str, int] = {}
    for line, typed, value, parsed in _entries(location):
        where = f"{location}, line {line}"
        key = re.sub(r"[-\s]+", "_", typed.strip().lower())
        key = _ALIASES.get(key, key)
        if key in lines:
            raise UsageError(f"{where}: {key} is given twice; keep one")
        lines[key] = line
        try:
            if value not in ("", "null", "Null", "NULL", "None"):
                values[key] = _READERS[key](value) if key in _READERS else parsed
        except ValueError as wanted:
            # The lines of a script may hold secrets.
            found = f", not {value!r}" if isinstance(value, str) and "\n" not in value else ""
            raise UsageError(f"{where}: {key} takes {wanted}{found}") from None
    if missing := [key for key in _REQUIRED if key not in values]:
        raise UsageError(
            f"{location} lacks {' and '.join(missing)}; "
            "it needs at least the likes of `system: slurm`, `cores: 8` and `memory: 16GB`"
        )
    if values["memory"] < _LEAST_BYTES_PER_CORE * values["cores"]:
        raise UsageError(f"{location}: memory is for all the cores of a job; give 1GB a core")
    system, jobs, cores = values.pop("system"), values.pop("jobs", 1), values.pop("cores")
    return ClusterFile(location, system, jobs, cores, values, lines)


def _entries(location: str) -> list[tuple[int, str, Any, Any]]:
    """(line, key, value as text, value as YAML reads it)."""
    try:
        data = files.read(files.resolve(location), 0, _MAX_FILE_BYTES)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        raise UsageError(f"--cluster {location} is not a file; check the path") from None
    if len(data) == _MAX_FILE_BYTES:
        raise UsageError(f"--cluster {location} is over 64 kB; give a cluster's YAML file")
    try:
        loader = yaml.SafeLoader(data.replace("\xa0".encode(), b"  "))  # as pasted from a web page
        root = loader.get_single_node()
        if not isinstance(root, yaml.MappingNode):
            raise UsageError(f"{location} needs `key: value` lines, such as `system: slurm`")
        as_text, parse = yaml.BaseLoader("").construct_object, loader.construct_document
        return [
            (key.start_mark.line + 1, str(as_text(key)), as_text(value), parse(value))
            for key, value in root.value
        ]
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or "it is not UTF-8 text"
        where = f"{location}, line {mark.line + 1}" if mark else location
        raise UsageError(f"{where}: {cause}; fix the YAML") from None
