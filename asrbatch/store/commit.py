"""Makes a new generation the current one, and keeps the copies at the top of the OUT."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from google_crc32c import value as crc32c

from asrbatch import __version__, files
from asrbatch.errors import UsageError
from asrbatch.recipe import Recipe
from asrbatch.store import layout
from asrbatch.store.arrays import array_specs
from asrbatch.store.generation import Generation, checksum_of
from asrbatch.store.lease import Lease
from asrbatch.tokenizer.codec import FILE_NAMES


def commit_generation(
    lease: Lease,
    recipe: Recipe,
    contents: Mapping[str, Any],
    facts: dict[str, Any],
    previous: Generation | None,
) -> Generation:
    """Write `contents`, a buffer for each file name, and then point the OUT at them."""
    out, name = lease.out, layout.fresh_name()
    checksums = {file: crc32c(data) for file, data in contents.items()}
    manifest = facts | {
        "asrbatch": __version__,
        "identity": previous.identity if previous else name,
        "recipe": recipe.to_json(),
        "arrays": [spec._asdict() for spec in array_specs(recipe).values()],
        "checksums": checksums,
    }
    encoded = layout.to_json(manifest)
    folder = files.join(out, layout.GENERATIONS, name)
    files.write_all(folder, {**contents, layout.MANIFEST: encoded})

    copies = {file: data for file, data in contents.items() if layout.is_copied(file)}
    stale = set(filter(layout.is_copied, previous.checksums if previous else ())) - set(copies)
    list(files.at_once(lambda file: _save_if_edited(out, file, previous), [*copies, *stale]))
    pointer = {"format": layout.FORMAT_VERSION, "generation": name, "checksum": crc32c(encoded)}
    staged = lease.stage(
        {layout.POINTER: layout.to_json(pointer)} | layout.root_files(recipe) | copies
    )
    # Before the pointer moves, since afterwards nothing would remember these as ours.
    files.remove([files.join(out, file) for file in stale])
    lease.publish(staged.pop(layout.POINTER), layout.POINTER)
    list(files.at_once(lambda file: lease.publish(staged[file], file), list(staged)))
    return Generation(out, name, json.loads(encoded))


def refuse_foreign_tokenizer(out: str, previous: Generation | None) -> None:
    """A tokenizer is about to be copied to OUT/tokenizer, where the user may keep another."""
    present = set(files.names(files.join(out, layout.TOKENIZER))).intersection(FILE_NAMES)
    for file in sorted(layout.TOKENIZER + name for name in present):
        if (not previous or file not in previous.checksums) and _foreign_bytes(out, file, previous):
            raise UsageError(
                f"asrbatch did not write {files.join(out, file)}, and this run's tokenizer would "
                "replace it; move it, or give --tokenizer none"
            )


def _save_if_edited(out: str, file: str, previous: Generation | None) -> None:
    """An edit and damage look alike, so the bytes are kept beside the restored copy."""
    if data := _foreign_bytes(out, file, previous):
        files.write(files.join(out, f"{file}.edited-{crc32c(data):08x}"), data)


def _foreign_bytes(out: str, file: str, previous: Generation | None) -> bytes | None:
    """What stands at the top of the OUT under this name, unless it is a generation's file."""
    location = files.join(out, file)
    try:
        if previous and previous.checksums.get(file) == checksum_of(location):
            return None
        data = files.read(location)
    except FileNotFoundError:
        return None
    for name in reversed(files.names(files.join(out, layout.GENERATIONS))):
        with suppress(FileNotFoundError, NotADirectoryError):
            if files.read(files.join(out, layout.GENERATIONS, name, file)) == data:
                return None
    return data
