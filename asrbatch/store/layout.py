"""Where everything stands in an OUT, and the root attributes that mark a folder as one."""

import json
import os
import re
import time
from typing import TYPE_CHECKING, Any

from asrbatch import files
from asrbatch.errors import AsrbatchError, DamagedStore, UsageError

if TYPE_CHECKING:
    from asrbatch.recipe import Recipe

FORMAT_VERSION = 2

ZARR = "features.zarr"
METADATA = "zarr.json"
ROOT = f"{ZARR}/{METADATA}"
PARTS = f"{ZARR}/parts"
RECORDS = "records"
GENERATIONS = "generations"
LISTINGS = "listings"
POINTER = "current.json"
LEASES = ".leases"

# In each generation, and copied to the top of OUT for other tools.
INDEX = "utterances.parquet"
STATS = "cmvn.stats"
TRANSFORM = "final.feature_transform"
SKIPPED = "skipped.tsv"
TOKENIZER = "tokenizer/"
# The first of these that an OUT has decides its token ids.
TOKENS = (TOKENIZER + "tokenizer.json", TOKENIZER + "tokenizer.model")
# In each generation only.
MANIFEST = "manifest.json"
SKIPPED_CAUSES = "skipped.json"
FEATURE_STATS = "features.stats"
TRAINING_FEATURE_STATS = "training-features.stats"
ALIASES = "fingerprints.bin"
MOVES = "moves.json"
OVERLAP = "overlap.json"
_COPIED = (INDEX, STATS, TRANSFORM, SKIPPED)
GENERATION_FILES = (
    *(*_COPIED, MANIFEST, SKIPPED_CAUSES),
    *(FEATURE_STATS, TRAINING_FEATURE_STATS, ALIASES, MOVES, OVERLAP),
)

REPAIR = "run the same 'asrbatch run' again to repair it"
OUR_NAME = re.compile(r"\d{8}T\d{6}-[0-9a-f]{12}(-v2)?")
# Logs, and what a new volume or a file manager puts into a folder that its owner takes for empty.
_HARMLESS = (".log", ".out", ".err", "log.txt", "lost+found", "Thumbs.db", "desktop.ini")


def fresh_name() -> str:
    """For a part or a generation. No two attempts, on any hosts, share one."""
    return time.strftime("%Y%m%dT%H%M%S-", time.gmtime()) + os.urandom(6).hex() + "-v2"


def is_format_1(name: str) -> bool:
    """One OUT can hold parts of both formats, and their names tell them apart."""
    return not name.endswith("-v2")


def is_copied(name: str) -> bool:
    return name in _COPIED or name.startswith(TOKENIZER)


def to_json(value: Any) -> bytes:
    return json.dumps(value, indent=1, ensure_ascii=False).encode() + b"\n"


def group_metadata(attributes: dict[str, Any] | None = None) -> bytes:
    return to_json({"zarr_format": 3, "node_type": "group", "attributes": attributes or {}})


def check_format(out: str, version: int) -> None:
    if version > FORMAT_VERSION:
        raise AsrbatchError(
            f"{out} has store format {version}, and this asrbatch reads up to {FORMAT_VERSION}; "
            "upgrade asrbatch"
        )


def check_metadata(folder: str, expected: bytes) -> None:
    """asrbatch reads without Zarr's metadata, but plain Zarr needs it."""
    location = files.join(folder, METADATA)
    if not files.exists(location) or files.read(location) != expected:
        raise DamagedStore(f"{location} is missing or has changed")


def root_files(recipe: "Recipe") -> dict[str, bytes]:
    """The metadata of Zarr's two groups, the root's first."""
    attributes = {"asrbatch": {"format": FORMAT_VERSION, "recipe": recipe.to_json()}}
    return {ROOT: group_metadata(attributes), f"{PARTS}/{METADATA}": group_metadata()}


def write_root(out: str, recipe: "Recipe") -> None:
    for name, data in root_files(recipe).items():
        files.write(files.join(out, name), data)


def read_root(out: str) -> "Recipe | None":
    """The recipe in the root attributes, or None if `out` is not an OUT."""
    from asrbatch.recipe import Recipe  # with every extractor, which the layout's names do not need

    try:
        attributes = json.loads(files.read(files.join(out, ROOT)))["attributes"]
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, KeyError):
        raise DamagedStore(f"{files.join(out, ROOT)} is damaged; restore it") from None
    if "asrbatch" not in attributes:
        return None
    check_format(out, attributes["asrbatch"]["format"])
    return Recipe.from_json(attributes["asrbatch"]["recipe"])


def require_out(out: str) -> "Recipe":
    recipe = read_root(out)
    if recipe is None:
        parent, _, name = out.rpartition("/")
        if name in (ZARR, POINTER, *_COPIED) and files.exists(files.join(parent, ROOT)):
            raise UsageError(f"{out} is only a piece of an OUT; give {parent}")
        cause = "is not an asrbatch OUT" if files.exists(out) else "does not exist"
        raise UsageError(f"{out} {cause}; make one with: asrbatch run CORPUS OUT")
    return recipe


def refuse_foreign(out: str) -> None:
    """A new OUT goes into an empty folder, so that nothing of the user's can be replaced."""
    if files.is_file(out):
        raise UsageError(f"{out} is a file; give a new or empty folder as OUT, after the corpus")
    names = files.names(out)
    if ZARR in names:  # without root attributes, which only a run killed at its start leaves
        names += [f"{ZARR}/{name}" for name in files.names(files.join(out, ZARR))]
    for name in names:
        hidden = name.rpartition("/")[2].startswith(".")
        if name != ZARR and not hidden and not name.endswith(_HARMLESS):
            raise UsageError(
                f"{out} holds {name}, which asrbatch did not write; "
                "give a new or empty folder as OUT, after the corpus"
            )
