"""One generation, open for reading: what all of its views and subsets share."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from asrbatch import files
from asrbatch.errors import UsageError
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
_received: dict[tuple[str, str], "Snapshot"] = {}


class Snapshot:
    """It pickles as the generation's manifest; the other process reads the index for itself."""

    def __init__(self, generation: Generation) -> None:
        self.generation = generation
        self.key = generation.out, generation.name
        self.readers = {n: ArrayReader(generation.out, s) for n, s in generation.arrays.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive, (*self.key, self.generation.manifest)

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
                f"{self.generation.out} has no tokenizer, so no token ids; "
                "run again with transcripts and --tokenizer bpe"
            )
        return self.tokenizer

    @cached_property
    def skipped(self) -> dict[str, str]:
        return self.generation.skipped_causes()


def _receive(out: str, name: str, manifest: dict[str, Any]) -> Snapshot:
    """Cache the latest few, so that a worker does not read the index again for each task."""
    snapshot = _received.get((out, name))
    if snapshot is None:
        snapshot = _received[out, name] = Snapshot(Generation(out, name, manifest))
        for key in list(_received)[:-_KEPT_SNAPSHOTS]:
            _received.pop(key, None)
    return snapshot
