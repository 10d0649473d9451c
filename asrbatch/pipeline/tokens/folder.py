"""A tokenizer's folder: reads it, and replaces it without touching anyone else's files."""

import json
import zlib
from collections.abc import Mapping
from typing import Any

from asrbatch import files
from asrbatch.errors import AsrbatchError, UsageError
from asrbatch.tokenizer.codec import FILE_NAMES, INFO, TRAINED_NAMES, Tokenizer


def read_folder(folder: str) -> Tokenizer | None:
    """The tokenizer there, if asrbatch wrote the folder."""
    if not (info := _read_info(folder)):
        return None
    if "replacing" in info or not set(files.names(folder)).issuperset(info["checksums"]):
        raise AsrbatchError(f"the tokenizer in {folder} is incomplete; train it again")
    wanted = [INFO, *(name for name in FILE_NAMES if name in info["checksums"])]
    return Tokenizer({name: files.read(files.join(folder, name)) for name in wanted})


def _read_info(folder: str) -> dict[str, Any] | None:
    try:
        info = json.loads(files.read(files.join(folder, INFO)))
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        return None
    return info if isinstance(info, dict) and "asrbatch_tokenizer" in info else None


def replaceable(folder: str) -> dict[str, int]:
    """The checksums of the tokenizer files in `folder`, provided that asrbatch wrote them all."""
    if not files.is_url(folder) and files.is_file(folder):
        raise UsageError(f"{folder} is a file; name a folder for the tokenizer last")
    info, checksums = _read_info(folder), {}
    listed = info["checksums"] if info else ()
    for name in sorted(set(files.names(folder)).intersection([*TRAINED_NAMES, *listed])):
        location = files.join(folder, name)
        if info and name == INFO:
            continue
        checksums[name] = zlib.crc32(files.read(location))
        records = [info["checksums"], info.get("replacing", {})] if info else []
        if not any(record.get(name) == checksums[name] for record in records):
            raise UsageError(f"asrbatch did not write {location}; move it, or name another folder")
    return checksums


def save(folder: str, contents: Mapping[str, bytes]) -> None:
    """info.json lists every file present at all times, so a killed run can be repeated."""
    old = replaceable(folder)
    files.remove_partial(folder, TRAINED_NAMES)  # also of files that this algorithm lacks
    info = contents[INFO]
    interim = json.dumps(json.loads(info) | {"replacing": old}).encode() if old else info
    files.write(files.join(folder, INFO), interim, tidy=True)
    for name in sorted(contents.keys() - {INFO}):
        files.write(files.join(folder, name), contents[name], tidy=True)
    if old:
        files.remove([files.join(folder, name) for name in old if name not in contents])
        files.write(files.join(folder, INFO), info, tidy=True)
