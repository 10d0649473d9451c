"""A generation: one finished, immutable state of an OUT. One pointer says which is current."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from google_crc32c import value as crc32c

from asrbatch import __version__, files
from asrbatch.errors import AsrbatchError, DamagedStore
from asrbatch.recipe import Recipe
from asrbatch.store import layout
from asrbatch.store.arrays import ArraySpec, array_specs
from asrbatch.tokenizer.codec import INFO


@dataclass(frozen=True)
class Generation:
    out: str
    name: str
    manifest: dict[str, Any]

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
    def checksums(self) -> dict[str, int]:
        return self.manifest["checksums"]

    @property
    def summary(self) -> dict[str, Any]:
        return self.manifest["summary"]

    def read(self, name: str) -> bytes:
        location = files.join(self.out, layout.GENERATIONS, self.name, name)
        return _read_checked(location, self.checksums[name])

    def tokenizer_files(self) -> dict[str, bytes]:
        names = [name for name in self.checksums if name.startswith(layout.TOKENIZER)]
        return {name.removeprefix(layout.TOKENIZER): self.read(name) for name in names}

    def tokenizer_info(self) -> dict[str, Any] | None:
        name = layout.TOKENIZER + INFO
        return json.loads(self.read(name)) if name in self.checksums else None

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
                found.append(f"{files.join(self.out, layout.ROOT)} lacks the recipe; {layout.MEND}")
            layout.check_metadata(files.join(self.out, layout.PARTS), layout.group_metadata())
        except DamagedStore as damage:
            found.append(str(damage))
        return found


def _read_checked(location: str, checksum: int) -> bytes:
    try:
        data = files.read(location)
    except FileNotFoundError:
        raise DamagedStore(f"{location} is missing; {layout.MEND}") from None
    if crc32c(data) != checksum:
        raise DamagedStore(f"{location} has changed since it was written; {layout.MEND}")
    return data


def locate_out(out: Any) -> str:
    """The OUT that a path, a URL or an open dataset stands for."""
    return out.generation.out if hasattr(out, "generation") else files.resolve(out)


def current_generation(out: str) -> Generation | None:
    location = files.join(out, layout.POINTER)
    try:
        pointer = json.loads(files.read(location))
        version, name, checksum = pointer["format"], pointer["generation"], pointer["checksum"]
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, KeyError, TypeError):
        raise DamagedStore(f"{location} is damaged; {layout.MEND}") from None
    layout.check_format(out, version)
    manifest = _read_checked(files.join(out, layout.GENERATIONS, name, layout.MANIFEST), checksum)
    return Generation(out, name, json.loads(manifest))


def open_generation(out: str) -> Generation:
    generation = current_generation(out)
    if generation is None:
        layout.require_out(out)
        raise AsrbatchError(
            f"{out} is unfinished; wait for its run or, if that has stopped, "
            "finish it by running the same 'asrbatch run' command again"
        )
    return generation


def commit_generation(
    out: str,
    recipe: Recipe,
    contents: Mapping[str, Any],
    facts: dict[str, Any],
    previous: Generation | None,
    confirm: Callable[[], None],
) -> Generation:
    """Write `contents`, a buffer for each file name, then swap the pointer if `confirm` allows."""
    name = layout.fresh_name()
    manifest = facts | {
        "asrbatch": __version__,
        "recipe": recipe.to_json(),
        "arrays": [spec._asdict() for spec in array_specs(recipe).values()],
        "checksums": {file: crc32c(data) for file, data in contents.items()},
    }
    encoded = layout.to_json(manifest)
    folder = files.join(out, layout.GENERATIONS, name)
    files.write_all(folder, {**contents, layout.MANIFEST: encoded})
    confirm()
    if previous:  # before the swap, since afterwards nothing would remember these as ours
        stale = filter(layout.is_copied, previous.checksums.keys() - contents.keys())
        files.remove([files.join(out, file) for file in stale])
    pointer = {"format": layout.FORMAT_VERSION, "generation": name, "checksum": crc32c(encoded)}
    files.write(files.join(out, layout.POINTER), layout.to_json(pointer))
    layout.write_root(out, recipe)
    files.write_all(out, {file: data for file, data in contents.items() if layout.is_copied(file)})
    return Generation(out, name, json.loads(encoded))
