"""One generation, open for reading: what all of its views and subsets share."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from asrbatch import cmvn, files
from asrbatch.errors import UsageError, redact
from asrbatch.files.storage_options import applying
from asrbatch.nnet import Nnet
from asrbatch.reading.speakers import SpeakerStats
from asrbatch.store import layout
from asrbatch.store.arrays import SUMS
from asrbatch.store.generation import Generation
from asrbatch.store.index import Index
from asrbatch.store.reader import ArrayReader

if TYPE_CHECKING:
    from asrbatch.tokenizer.codec import Tokenizer

_KEPT_SNAPSHOTS = 2
_KEPT_TRANSCRIPTS = 1 << 16
_received: dict[tuple[str, ...], "Snapshot"] = {}


class Snapshot:
    """It pickles as the generation's manifest; the other process reads the index for itself."""

    served: tuple[Any, Any] = None, None  # the user's latest extractor, and the recipe with it

    def __init__(self, generation: Generation) -> None:
        self._generation, self.recipe = generation, generation.recipe
        self.key: tuple[str, ...] = generation.out, generation.name
        self.name = redact(generation.out)
        self.readers = {n: ArrayReader(generation.out, s) for n, s in generation.arrays.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive, (*self.key, self.generation.manifest, self.generation.storage)

    def __len__(self) -> int:
        return self.generation.summary["written"]

    @property
    def generation(self) -> Generation:
        return self._generation

    @property
    def members(self) -> tuple["Snapshot", ...]:
        """A snapshot for each OUT."""
        return (self,)

    @cached_property
    def summary(self) -> dict[str, Any]:
        return self.generation.summary

    def member_at(self, position: int) -> "Snapshot":
        """The snapshot of the OUT that holds an utterance."""
        return self

    def reaching_audio(self, position: int = 0) -> AbstractContextManager[None]:
        """Applies the storage options that an utterance's OUT was opened or made with."""
        storage = self.member_at(position).generation.storage
        return applying(storage.of_call if storage else {})

    def encoding_at(self, position: int) -> "Snapshot":
        """The snapshot whose tokenizer encodes an utterance."""
        return self

    def positions_of(self, other: "Snapshot") -> np.ndarray:
        """Where the utterances of `other`, whose members are among ours, stand in our index."""
        return np.arange(len(self))

    def statistics(self, name: str) -> np.ndarray:
        return cmvn.from_bytes(self.generation.read(name))

    @cached_property
    def index(self) -> Index:
        if files.is_url(self.generation.out):
            files.filesystem(self.generation.out)
        return Index(self.generation.read(layout.INDEX))

    @cached_property
    def speaker_stats(self) -> SpeakerStats:
        return SpeakerStats(self.index, self.readers[SUMS])

    @cached_property
    def transform(self) -> Nnet:
        return Nnet.from_bytes(self.generation.read(layout.TRANSFORM))

    @cached_property
    def tokenizer(self) -> "Tokenizer | None":
        from asrbatch.tokenizer.codec import Tokenizer

        contents = self.generation.tokenizer_files()
        return Tokenizer(contents) if contents else None

    def require_tokenizer(self) -> "Tokenizer":
        if self.tokenizer is None:
            raise UsageError(
                f"{self.name} has no tokenizer, so no token ids; run again with transcripts and "
                "--tokenizer FOLDER_OR_URL for a pretrained model's own, or else --tokenizer bpe"
            )
        return self.tokenizer

    @cached_property
    def encode(self) -> Callable[[str], np.ndarray]:
        """A transcript's ids, kept for the next epoch. The array is shared, so copy it."""
        encode = self.require_tokenizer().encode
        return lru_cache(_KEPT_TRANSCRIPTS)(lambda text: np.array(encode(text), np.int32))

    @cached_property
    def skipped(self) -> dict[str, str]:
        return self.generation.skipped_causes()


def _receive(out: str, name: str, manifest: dict[str, Any], storage: files.KeptOptions) -> Snapshot:
    return cached((out, name), lambda: Snapshot(Generation(out, name, manifest, storage)))


def cached(key: tuple[str, ...], make: Callable[[], Snapshot]) -> Snapshot:
    """Keep the latest few, so that a worker does not read the index again for each task."""
    snapshot = _received.pop(key, None)
    snapshot = _received[key] = make() if snapshot is None else snapshot
    for old in list(_received)[:-_KEPT_SNAPSHOTS]:
        _received.pop(old, None)
    return snapshot
