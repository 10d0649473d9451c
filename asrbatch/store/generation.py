"""A generation: one finished, immutable state of an OUT. One pointer says which is current."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from google_crc32c import extend
from google_crc32c import value as crc32c

from asrbatch import files
from asrbatch.errors import AsrbatchError, DamagedStore
from asrbatch.recipe import Recipe
from asrbatch.store import layout
from asrbatch.store.arrays import ArraySpec
from asrbatch.tokenizer.codec import INFO

_BLOCK_BYTES = 1 << 25


@dataclass(frozen=True)
class Generation:
    out: str
    name: str
    manifest: dict[str, Any]
    storage: files.KeptOptions | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        # Reading goes on after the call that was given the storage options has returned.
        object.__setattr__(self, "storage", self.storage or files.KeptOptions(self.out))

    @cached_property
    def recipe(self) -> Recipe:
        return Recipe.from_json(self.manifest["recipe"])

    @cached_property
    def arrays(self) -> dict[str, ArraySpec]:
        return {spec["name"]: ArraySpec(**spec) for spec in self.manifest["arrays"]}

    @property
    def parts(self) -> list[str]:
        return self.manifest["parts"]

    @property
    def identity(self) -> str:
        """The same in every generation of one OUT, and in no other OUT."""
        return self.manifest.get("identity") or self.name

    @property
    def has_format_1_members(self) -> bool:
        return self.manifest.get("format_1_members", layout.is_format_1(self.name))

    @property
    def tokens_checksum(self) -> int | None:
        """Equal for two generations that give the same token ids; None without a tokenizer."""
        return next(
            (self.checksums[name] for name in layout.TOKENS if name in self.checksums), None
        )

    @property
    def has_tokenizer(self) -> bool:
        return layout.TOKENIZER + INFO in self.checksums

    @property
    def checksums(self) -> dict[str, int]:
        return self.manifest["checksums"]

    @property
    def summary(self) -> dict[str, Any]:
        return self.manifest["summary"]

    def read(self, name: str) -> bytes:
        location = files.join(self.out, layout.GENERATIONS, self.name, name)
        return _read_checked(location, self.checksums[name])

    def recover(self, name: str) -> bytes:
        """As `read`, but if the file is damaged, its copy at the top of the OUT will do."""
        with suppress(DamagedStore):
            return self.read(name)
        return _read_checked(files.join(self.out, name), self.checksums[name])

    def tokenizer_files(self, recover: bool = False) -> dict[str, bytes]:
        names = [name for name in self.checksums if name.startswith(layout.TOKENIZER)]
        read = self.recover if recover else self.read
        return {name.removeprefix(layout.TOKENIZER): read(name) for name in names}

    def tokenizer_info(self) -> dict[str, Any] | None:
        """The tokenizer's info.json, with the rates measured on this generation's transcripts."""
        if not self.has_tokenizer:
            return None
        return json.loads(self.read(layout.TOKENIZER + INFO)) | self.manifest.get("token_rates", {})

    def skipped_causes(self) -> dict[str, str]:
        return json.loads(self.read(layout.SKIPPED_CAUSES))

    def problems(self) -> list[str]:
        """What is wrong with this generation's files and their copies."""
        found = []
        for name, checksum in self.checksums.items():
            try:
                self.read(name)
                if layout.is_copied(name):
                    _read_checked(files.join(self.out, name), checksum)
            except DamagedStore as damage:
                found.append(str(damage))
        try:
            if layout.read_root(self.out) != self.recipe:
                found.append(
                    f"{files.join(self.out, layout.ROOT)} lacks the recipe; {layout.REPAIR}"
                )
            layout.check_metadata(files.join(self.out, layout.PARTS), layout.group_metadata())
        except DamagedStore as damage:
            found.append(str(damage))
        return found


def checksum_of(location: str) -> int:
    """A file's CRC-32C. An index may be too large to hold twice."""
    checksum = done = 0
    while True:
        block = files.read(location, done, done + _BLOCK_BYTES)
        checksum, done = extend(checksum, block), done + len(block)
        if len(block) < _BLOCK_BYTES:
            return checksum


def _read_checked(location: str, checksum: int) -> bytes:
    try:
        data = files.read(location)
    except FileNotFoundError:
        raise DamagedStore(f"{location} is missing; {layout.REPAIR}") from None
    if crc32c(data) != checksum:
        raise DamagedStore(f"{location} has changed since it was written; {layout.REPAIR}")
    return data


def locate_out(out: Any) -> str:
    """The OUT that a path, a URL or an open dataset stands for."""
    return out.generation.out if hasattr(out, "generation") else files.resolve(out)


def _read_pointer(out: str) -> tuple[str, int] | None:
    """The current generation's name, and its manifest's checksum."""
    location = files.join(out, layout.POINTER)
    try:
        pointer = json.loads(files.read(location))
        layout.check_format(out, pointer["format"])
        return pointer["generation"], pointer["checksum"]
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, KeyError, TypeError):
        raise DamagedStore(f"{location} is damaged; {layout.REPAIR}") from None


def current_generation(out: str) -> Generation | None:
    if not (pointer := _read_pointer(out)):
        return None
    name, checksum = pointer
    manifest = _read_checked(files.join(out, layout.GENERATIONS, name, layout.MANIFEST), checksum)
    return Generation(out, name, json.loads(manifest))


def last_known_generation(out: str) -> Generation | None:
    """The current one or, if the pointer is lost, the one whose copies stand at the top.

    A run that repairs an OUT must know what it held, or it could drop or renumber anything.
    """
    pointer = None
    with suppress(DamagedStore):
        if pointer := _read_pointer(out):
            return current_generation(out)
    # With a whole pointer, it is the manifest that is damaged, and nothing can stand in for it.
    folder = files.join(out, layout.GENERATIONS)
    for name in reversed(files.names(folder)) if not pointer and files.is_folder(folder) else ():
        with suppress(FileNotFoundError, NotADirectoryError, ValueError, DamagedStore):
            manifest = files.read(files.join(folder, name, layout.MANIFEST))
            generation = Generation(out, name, json.loads(manifest) | {"digest": None})
            for file in filter(layout.is_copied, generation.checksums):
                _read_checked(files.join(out, file), generation.checksums[file])
            return generation
    return None


def open_generation(out: str) -> Generation:
    generation = current_generation(out)
    if generation is None:
        layout.require_out(out)
        raise AsrbatchError(
            f"{out} is unfinished; wait for its run or, if that has stopped, "
            "finish it by running the same 'asrbatch run' command again"
        )
    return generation
