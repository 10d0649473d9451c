"""A finished OUT, opened for reading."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from asrbatch import files
from asrbatch.calls import public_call
from asrbatch.errors import UsageError
from asrbatch.nnet import Nnet
from asrbatch.reading.listening import Audio
from asrbatch.reading.padded import padded_rows
from asrbatch.reading.rows import Rows
from asrbatch.reading.scaling import Cmvn, InTurn, Transform
from asrbatch.reading.selection import ByUtterance, Selection
from asrbatch.reading.snapshot import Snapshot
from asrbatch.reading.union import require_one_front_end, unite
from asrbatch.reading.views import View
from asrbatch.recipe import Recipe
from asrbatch.store import layout, like
from asrbatch.store.arrays import FEATURES, SPLICED
from asrbatch.store.generation import Generation, open_generation

if TYPE_CHECKING:
    from asrbatch.report.plot import Picture
    from asrbatch.tokenizer.codec import Tokenizer


class Dataset(View):
    """Features by utterance id, with everything else that the run made.

    A subset has its own utterances, but the whole OUT's statistics, transform and summary.
    """

    def __init__(self, *generations: Generation) -> None:
        snapshot = unite(list(map(Snapshot, generations)))
        snapshot.index  # noqa: B018  (read now, so that damage shows at once)
        super().__init__(Rows(Selection(snapshot), FEATURES, FEATURES))

    @property
    def _snapshot(self) -> Snapshot:
        return self._selection.snapshot

    @property
    def generation(self) -> Generation:
        return self._snapshot.generation

    @property
    def outs(self) -> list[str]:
        """Where each of its OUTs is."""
        return [member.generation.out for member in self._snapshot.members]

    @property
    def recipe(self) -> Recipe:
        return self._snapshot.recipe

    @property
    def summary(self) -> dict[str, Any]:
        return self._snapshot.summary

    @property
    def _spliced_array(self) -> str:
        return SPLICED if SPLICED in self._snapshot.readers else FEATURES

    @property
    def _before_splice(self) -> Cmvn | None:
        recipe = self.recipe
        if recipe.cmvn == "global":
            return None
        by_speaker = recipe.cmvn == "speaker"
        return Cmvn(self._snapshot, by_speaker, recipe.norm_vars, recipe.front_end.dim)

    @cached_property
    def spliced(self) -> View:
        """Spliced and subsampled, after any normalisation by speaker or utterance of the run."""
        return View(Rows(self._selection, "spliced", self._spliced_array, self._before_splice))

    @cached_property
    def padded(self) -> View:
        """The features at the one length that the model takes: 3,000 frames for Whisper."""
        return View(padded_rows(self._selection))

    @property
    def audio(self) -> Audio:
        """Each utterance's samples, decoded from its source. `audio.play(id)` gives a player."""
        return Audio(self._selection, "audio")

    @cached_property
    def normalized(self) -> View:
        """What nnet-forward gives with the transform."""
        return self._normalized_with(self.transform)

    def normalized_like(self, training: "Dataset") -> View:
        """`normalized`, but by the transform of `training`, which may be several OUTs or a mix."""
        require_one_front_end([training._snapshot, self._snapshot])
        return self._normalized_with(training.transform)

    def _normalized_with(self, transform: Nnet) -> View:
        first, last = self._before_splice, Transform(transform.after_splice())
        scaling = InTurn(first, last) if first else last
        return View(Rows(self._selection, "normalized", self._spliced_array, scaling))

    def by_speaker(self, norm_vars: bool = False) -> View:
        """The features as apply-cmvn normalises them with each speaker's statistics."""
        return self._normalized_by("speaker", bool(norm_vars))

    def by_utterance(self, norm_vars: bool = False) -> View:
        """The features as apply-cmvn normalises them with each utterance's statistics."""
        return self._normalized_by("utterance", bool(norm_vars))

    def _normalized_by(self, group: str, norm_vars: bool) -> View:
        scaling = Cmvn(self._snapshot, group == "speaker", norm_vars, self.recipe.dim)
        return View(
            Rows(self._selection, f"by_{group}" + "_norm_vars" * norm_vars, FEATURES, scaling)
        )

    @cached_property
    def cmvn(self) -> np.ndarray:
        """Kaldi's statistics over the spliced frames of the whole corpus."""
        return self._snapshot.statistics(layout.STATS)

    @cached_property
    def training_feature_cmvn(self) -> np.ndarray:
        """Statistics over the unspliced frames of the corpus that gave the transform."""
        return self._snapshot.statistics(layout.TRAINING_FEATURE_STATS)

    @property
    def utterance_cmvn(self) -> Mapping[str, np.ndarray]:
        """Each utterance's statistics, over its unspliced frames."""
        return _UtteranceCmvn(self._selection, "utterance_cmvn")

    @property
    def speaker_cmvn(self) -> Mapping[str, np.ndarray]:
        """Each speaker's statistics. An utterance without a speaker is listed under its id."""
        return _SpeakerCmvn(Selection(self._snapshot), "speaker_cmvn")

    @property
    def transform(self) -> Nnet:
        return self._snapshot.transform

    @property
    def tokenizer(self) -> "Tokenizer | None":
        return self._snapshot.tokenizer

    @property
    def token_ids(self) -> Mapping[str, list[int] | None]:
        """Each utterance's transcript, encoded when asked for; None without a transcript."""
        return _TokenIds(self._selection, "token_ids")

    @property
    def skipped(self) -> dict[str, str]:
        """The cause for each skipped id."""
        return self._snapshot.skipped

    def plot(
        self,
        id: str,
        image: files.PathLike | None = None,
        *,
        start: float | None = None,
        end: float | None = None,
        audio: files.PathLike | None = None,
    ) -> "Picture":
        """Draw an utterance's waveform, spectrogram and features on one time axis.

        `start` and `end` are seconds within it. `audio` is where its recording is now, if that
        has moved. With `image`, the figure is saved there too.
        """
        from asrbatch.report.plot import plot_utterance

        with self._snapshot.reaching_audio(max(self._selection.find(id), 0)):
            return plot_utterance(self, id, image, start=start, end=end, audio=audio)

    def _repr_html_(self) -> str:
        from asrbatch.report.notebook import dataset_html

        return dataset_html(self)


class _UtteranceCmvn(ByUtterance[np.ndarray]):
    def __getitem__(self, id: str) -> np.ndarray:
        return self._selection.snapshot.speaker_stats.of_utterance(self._selection.require(id))


class _TokenIds(ByUtterance[list[int] | None]):
    def __getitem__(self, id: str) -> list[int] | None:
        snapshot, position = self._selection.snapshot, self._selection.require(id)
        if (text := snapshot.index.texts[position]) is None:
            return None
        return snapshot.encoding_at(position).require_tokenizer().encode(text)


class _SpeakerCmvn(ByUtterance[np.ndarray]):
    """Its keys are the speakers, then the ids of the utterances that have none."""

    def __iter__(self) -> Iterator[str]:
        index = self._selection.snapshot.index
        yield from index.speaker_numbers
        alone = index.ids.take(np.flatnonzero(index.speakers[1] < 0))
        yield from (id for id in alone if id not in index.speaker_numbers)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, name: object) -> bool:
        index = self._selection.snapshot.index
        if isinstance(name, str) and name in index.speaker_numbers:
            return True
        position = self._selection.find(name)
        return position >= 0 and index.speaker(position) is None

    def __getitem__(self, name: str) -> np.ndarray:
        snapshot = self._selection.snapshot
        if name not in self:
            raise KeyError(f"there is no speaker {name!r}; speakers look like {next(iter(self))!r}")
        if name in snapshot.index.speaker_numbers:
            return snapshot.speaker_stats.of_speaker(snapshot.index.speaker_numbers[name]).copy()
        return snapshot.speaker_stats.of_utterance(self._selection.find(name))

    def __repr__(self) -> str:
        return f"<asrbatch speaker_cmvn of {len(self):,} speakers>"


@public_call
def open(
    out: files.PathLike | Sequence[files.PathLike],
    *,
    check_like: bool = True,
    storage_options: Any = None,
) -> Dataset:
    """Open a finished OUT, at a path or an fsspec URL. Features are read when asked for.

    A list of OUTs with one front end, one tokenizer and distinct ids opens as one dataset.
    A set made with `like` is refused once its training OUT has another tokenizer, unless
    `check_like` is false. `storage_options` are fsspec's, such as `{"anon": True}`.
    """
    outs: Any = out if isinstance(out, Iterable) and not isinstance(out, str | View) else [out]
    generations = [open_generation(files.resolve(one)) for one in outs]
    if not generations:
        raise UsageError("the list of OUTs is empty; give at least one")
    if check_like:
        for generation in generations:
            like.check_like(generation)
    return Dataset(*generations)
