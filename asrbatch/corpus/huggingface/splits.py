"""Which shards of a folder make up each split, by `save_to_disk`'s files, the README or names."""

import json
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from posixpath import dirname, join, normpath
from typing import Any

from fsspec.utils import glob_translate

from asrbatch import files
from asrbatch.corpus.options import CorpusOptions
from asrbatch.corpus.paths import file_name
from asrbatch.corpus.splits import pick_split
from asrbatch.errors import AsrbatchError, UsageError

# Shards, by config and split. A dataset's only config may have no name.
Splits = dict[tuple[str, str], list[str]]

NUMBERED = re.compile(r"(.*?)-(\d{5,})-of-(\d{5,})")
_SPLIT_WORD = re.compile(
    r"(?i)(?<![a-z])(train(ing)?|valid(ation)?|val|dev|test(ing)?|eval(uation)?)(?![a-z])"
    r"([._-](?!part|shard|chunk)[a-z]+|\.\d+(?=-|$))*"
)
_FRONT_MATTER = re.compile(r"(?s)\s*---\r?\n(.*?)\n---")


def find_splits(root: str, shards: list[str], others: set[str]) -> Splits:
    """Paths are relative to `root`. `others` are its files that are no shards."""
    if states := [name for name in others if file_name(name) == "state.json"]:
        saved = {_split_of_folder(root, dirname(name)): _saved(root, name) for name in states}
        if any(saved.values()):
            return {split: names for split, names in saved.items() if names}
    declared = _declared(root, shards) if "README.md" in others else {}
    return declared or by_name(root, shards)


def choose(root: str, splits: Splits, options: CorpusOptions) -> list[str]:
    """The shards of the one split that there is, or that --split names as [CONFIG/]SPLIT."""
    config, _, split = (options.split or "").rpartition("/")
    if len({name for name, _ in splits}) > 1 or config:
        labels = {join(*key): key for key in sorted(splits)}
        fitting = [key for key in splits if key[0] == config]
        if not config and len(named := [key for key in splits if key[1] == split]) == 1:
            fitting = named
        if not fitting or not split:
            example = next((label for label, key in labels.items() if key[1] == split), min(labels))
            raise UsageError(
                f"{root} holds {len(labels)} splits in its configs: {', '.join(labels):.1000}; "
                f"pick one, as in --split {example}"
            )
        splits = {key: splits[key] for key in fitting}
    names = {key[1]: key for key in sorted(splits)}
    return splits[names[pick_split(root, list(names), replace(options, split=split or None))]]


def by_name(root: str, shards: list[str]) -> Splits:
    """From `SPLIT-00000-of-00002`, a split's usual name in the file's, or else the folder."""
    splits: Splits = defaultdict(list)
    for shard in shards:
        folder, stem = dirname(shard), file_name(shard).rpartition(".")[0]
        numbered, word = NUMBERED.match(stem), _SPLIT_WORD.search(stem)
        if numbered and numbered[1] not in ("data", "shard", "part"):
            key = _without_data(folder), numbered[1]
        elif word and not _SPLIT_WORD.search(file_name(folder)):
            key = _without_data(folder), word[0]
        else:
            key = _split_of_folder(root, folder)
        splits[key].append(shard)
    return splits


def _without_data(folder: str) -> str:
    return "/".join(name for name in folder.split("/") if name != "data")


def _split_of_folder(root: str, folder: str) -> tuple[str, str]:
    """`datasets` calls a nameless split train."""
    config, _, split = _without_data(folder).rpartition("/")
    return config, split or (file_name(root) if _SPLIT_WORD.match(file_name(root)) else "train")


def _saved(root: str, state: str) -> list[str]:
    """The shards that `save_to_disk` wrote. `map` and `filter` leave other files beside them."""
    location = files.join(root, state)
    try:
        entries = json.loads(files.read(location)).get("_data_files", [])
        return [join(dirname(state), file_name(entry["filename"])) for entry in entries]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise AsrbatchError(f"{location} is damaged; save or copy the dataset again") from None


def _declared(root: str, shards: list[str]) -> Splits:
    """By the `configs` at the top of the README. Splits that were not downloaded are left out."""
    import yaml

    text = files.read(files.join(root, "README.md")).decode("utf-8-sig", "replace")
    splits: Splits = {}
    with suppress(yaml.YAMLError, KeyError, TypeError, AttributeError):  # it declares none
        for config in yaml.safe_load(_FRONT_MATTER.match(text)[1])["configs"]:  # type: ignore[index]
            folder, entries = config.get("data_dir", ""), _as_list(config.get("data_files", "**"))
            if all(isinstance(entry, str) for entry in entries):
                found = by_name("", _matching(shards, folder, entries)).items()
                pairs = [(split, names) for (_, split), names in found]
            else:
                pairs = [(e["split"], _matching(shards, folder, e["path"])) for e in entries]
            for split, names in pairs:
                splits.setdefault((str(config["config_name"]), str(split)), []).extend(names)
        return {key: names for key, names in splits.items() if names}
    return {}


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _matching(shards: list[str], folder: str, patterns: Any) -> list[str]:
    paths = (normpath(join(folder, pattern)) for pattern in _as_list(patterns))
    return list(filter(re.compile("|".join(map(glob_translate, paths))).match, shards))
