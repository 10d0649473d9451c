"""Each utterance's samples, decoded again from where the run found them."""

from base64 import b64encode
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from asrbatch import files
from asrbatch.errors import BadAudio, UsageError
from asrbatch.reading.rows import Rows
from asrbatch.reading.selection import ByUtterance
from asrbatch.reading.views import View
from asrbatch.store.arrays import FEATURES

_MOST_PLAYED_S = 600
_ROUNDING = 0.05  # between two versions' features, in nearly empty bands
_COLUMNS = (
    *("source", "audio", "container", "member", "member_offset", "member_size"),
    *("start", "end", "channel", "speed", "source_rate", "seconds", "sample_digest"),
)


@dataclass(frozen=True)
class Sound:
    """A notebook shows it as a player."""

    wav: bytes = field(repr=False)

    def _repr_html_(self) -> str:
        return (
            f'<audio controls src="data:audio/wav;base64,{b64encode(self.wav).decode()}"></audio>'
        )


class Audio(ByUtterance[np.ndarray]):
    """What the extractor saw: one channel, cut and resampled, as float32 on the int16 scale."""

    @property
    def sample_rate(self) -> int:
        return self._selection.snapshot.recipe.front_end.sample_rate

    def __getitem__(self, id: str) -> np.ndarray:
        return self.read(id)

    def read(self, id: str, *, audio: files.PathLike | None = None) -> np.ndarray:
        """`audio` is a file that holds the utterance's recording, if that has moved."""
        from asrbatch.audio.replay import CHANGED, samples_again

        row, moved_to = self._row(id), None if audio is None else files.resolve(audio)
        try:
            with self._selection.snapshot.reaching_audio(self._selection.require(id)):
                samples = samples_again(row, self.sample_rate, moved_to)
            if not row["sample_digest"] and not self._gives_stored_frames(id, samples):
                raise BadAudio(CHANGED)
            return samples
        except BadAudio as cause:
            raise BadAudio(
                f"{id!r} cannot be read from {moved_to or row['audio'] or row['container']} "
                f"({cause}); restore its recording, or give its place as in read(id, audio=PATH)"
            ) from None

    def play(
        self,
        id: str,
        *,
        start: float = 0.0,
        end: float | None = None,
        audio: files.PathLike | None = None,
    ) -> Sound:
        """A player for a notebook. `start` and `end` are seconds within the utterance."""
        from asrbatch.audio.given import wav_bytes
        from asrbatch.features.samples import to_int16

        seconds, rate = self._row(id)["seconds"], self.sample_rate
        end = seconds if end is None else min(end, seconds)
        if not 0 <= start < end <= start + _MOST_PLAYED_S:
            raise UsageError(
                f"the utterance lasts {seconds:g} s; give a start within it, "
                f"and an end up to {_MOST_PLAYED_S} s later"
            )
        samples = self.read(id, audio=audio)[round(start * rate) : round(end * rate)]
        return Sound(wav_bytes(to_int16(samples), rate))

    def _gives_stored_frames(self, id: str, samples: np.ndarray) -> bool:
        """Store format 1 has no digests."""
        view = View(Rows(self._selection, FEATURES, FEATURES))
        again = view.extract(samples / 32768, self.sample_rate, id=id)
        return again.shape == view[id].shape and np.allclose(again, view[id], atol=_ROUNDING)

    def _row(self, id: str) -> dict[str, Any]:
        snapshot, position = self._selection.snapshot, self._selection.require(id)
        if not snapshot.recipe.front_end.has_audio:
            raise UsageError(f"{snapshot.name} was made from feature archives, and has no audio")
        return snapshot.index.table.select(_COLUMNS).slice(position, 1).to_pylist()[0]
