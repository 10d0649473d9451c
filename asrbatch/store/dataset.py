"""A finished OUT, opened for reading."""

import json
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from asrbatch import cmvn, files
from asrbatch.nnet import Nnet
from asrbatch.store import layout
from asrbatch.store.generation import Generation, open_generation
from asrbatch.store.index import Index, decode_index
from asrbatch.store.reader import ArrayReader
from asrbatch.store.shards import FEATURES, SPLICED, SUMS
from asrbatch.store.speakers import SpeakerStats
from asrbatch.store.views import View

if TYPE_CHECKING:
    from asrbatch.tokenizer.codec import Tokenizer


class Dataset(View):
    """Features by utterance id, with everything else that the run made."""

    def __init__(self, generation: Generation) -> None:
        self.generation, self.recipe = generation, generation.recipe
        self._readers = {n: ArrayReader(generation.out, s) for n, s in generation.arrays.items()}
        index = Index(decode_index(generation.read(layout.INDEX)))
        super().__init__(index, self._readers[FEATURES])

    @property
    def utterances(self) -> pa.Table:
        return self._index.table

    @property
    def summary(self) -> dict[str, Any]:
        return self.generation.summary

    @cached_property
    def spliced(self) -> View:
        return View(self._index, self._readers.get(SPLICED, self._reader))

    @cached_property
    def normalized(self) -> View:
        scaling = self.transform.after_splice()
        return View(self._index, self.spliced._reader, lambda rows, _: scaling.forward(rows))

    @cached_property
    def cmvn(self) -> np.ndarray:
        """Kaldi's statistics over the spliced frames of the whole corpus."""
        return cmvn.from_bytes(self.generation.read(layout.STATS))

    @cached_property
    def training_feature_cmvn(self) -> np.ndarray:
        """Statistics over the unspliced frames of the corpus that gave the transform."""
        return cmvn.from_bytes(self.generation.read(layout.TRAINING_FEATURE_STATS))

    @cached_property
    def utterance_cmvn(self) -> View:
        """Each utterance's statistics, over its unspliced frames."""
        return View(self._index, self._readers[SUMS], lambda row, _: row.reshape(2, -1))

    @cached_property
    def speaker_cmvn(self) -> SpeakerStats:
        """Each speaker's statistics. An utterance without a speaker is its own, by its id."""
        return SpeakerStats(self._index, self._readers[SUMS])

    def by_speaker(self, norm_vars: bool = False) -> View:
        """The features as apply-cmvn normalises them with each speaker's statistics."""
        stats = self.speaker_cmvn.of
        return View(self._index, self._reader, lambda r, n: cmvn.apply(r, stats(n), norm_vars))

    def by_utterance(self, norm_vars: bool = False) -> View:
        """The features as apply-cmvn normalises them with each utterance's statistics."""
        stats = self.speaker_cmvn.own
        return View(self._index, self._reader, lambda r, n: cmvn.apply(r, stats(n), norm_vars))

    @cached_property
    def transform(self) -> Nnet:
        return Nnet.from_bytes(self.generation.read(layout.TRANSFORM))

    @cached_property
    def tokenizer(self) -> "Tokenizer | None":
        from asrbatch.tokenizer.codec import Tokenizer

        contents = self.generation.tokenizer_files()
        return Tokenizer(contents) if contents else None

    @cached_property
    def skipped(self) -> dict[str, str]:
        """The cause for each skipped id."""
        return json.loads(self.generation.read(layout.SKIPPED_CAUSES))

    def plot(self, id: str, *arguments: Any, **options: Any) -> Any:
        """An utterance's waveform, spectrogram and features on one time axis."""
        from asrbatch.report.plot import plot_utterance

        return plot_utterance(self, id, *arguments, **options)

    def _repr_html_(self) -> str:
        from asrbatch.report.notebook import dataset_html

        return dataset_html(self)


def open(out: files.PathLike) -> Dataset:
    """Open a finished OUT, at a path or an fsspec URL. Features are read when asked for."""
    return Dataset(open_generation(files.resolve(out)))
