"""A partition's utterances as base features: computed from audio, or read from Kaldi archives."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np

from asrbatch import files
from asrbatch.audio import Piece, Span, read_spans
from asrbatch.errors import BadAudio
from asrbatch.features.options import FrontEnd
from asrbatch.files.local import read_ahead
from asrbatch.pipeline.spool import Spool
from asrbatch.recipe import Recipe
from asrbatch.store.records import Member

_CLIPPING_LEVEL = 32700
# A remote request mostly waits, so short files are fetched and decoded ahead.
_FILES_AHEAD = 16
_SHORT_FILE_BYTES = 1 << 20


class Recording(NamedTuple):
    """One file or command, and the utterances in it."""

    location: str
    command: bool
    directory: str  # where a command runs
    size: int
    ids: list[str]
    fingerprints: list[int]
    spans: list[Span]
    places: list[str]  # within an archive


# An utterance's id, and its facts and frames or the cause of its being skipped.
Outcome = tuple[str, tuple[Member, Spool] | str]


def base_features(recordings: list[Recording], recipe: Recipe) -> Generator[Outcome, None, None]:
    if recipe.imported_dim:
        yield from _from_archives(recordings, recipe)
        return
    for recording, pieces in _decoded(recordings, recipe.front_end.sample_rate):
        yield from _from_audio(recording, pieces, recipe.front_end)


def _decoded(recordings: list[Recording], rate: int) -> Iterator[tuple[Recording, Iterable[Piece]]]:
    ahead: deque[tuple[Recording, Future]] = deque()
    threads = ThreadPoolExecutor(_FILES_AHEAD)
    try:
        for recording in _announced(recordings):
            location, command, directory = recording[:3]
            pieces = read_spans(
                location, recording.spans, rate, command=command, directory=directory
            )
            remote = not command and files.is_url(location)
            if remote and recording.size < _SHORT_FILE_BYTES and len(recording.spans) <= 3:
                ahead.append((recording, threads.submit(partial(list, pieces))))
                if len(ahead) > _FILES_AHEAD:
                    yield _arrived(*ahead.popleft())
            else:
                with closing(pieces):
                    yield recording, pieces
        while ahead:
            yield _arrived(*ahead.popleft())
    finally:
        threads.shutdown(wait=False, cancel_futures=True)  # Ctrl-C waits for no stalled request


def _announced(recordings: list[Recording]) -> Iterator[Recording]:
    """Have the system fetch the next local files meanwhile: a large corpus is never in memory."""
    for number, recording in enumerate(recordings):
        if number % _FILES_AHEAD == 0:
            first = number + _FILES_AHEAD if number else 1
            for later in recordings[first : number + 2 * _FILES_AHEAD]:
                if later.size > 0 and not later.command and not files.is_url(later.location):
                    read_ahead(later.location, _SHORT_FILE_BYTES)
        yield recording


def _arrived(recording: Recording, pieces: Future) -> tuple[Recording, Iterable[Piece]]:
    # Lazily, so that a bad file raises where its pieces are taken.
    return recording, (piece for future in [pieces] for piece in future.result())


class _Utterance:
    """One utterance while its audio arrives."""

    def __init__(self, front_end: FrontEnd, id: str) -> None:
        self._stream = front_end.stream(id)
        self.spool = Spool()
        self.samples = self.peak = self.clipped = 0

    def feed(self, samples: np.ndarray, last: bool) -> None:
        self.spool.append(self._stream.feed(samples, last))
        if len(samples):
            self.samples += len(samples)
            peak = max(int(np.maximum.reduce(samples)), -int(np.minimum.reduce(samples)))
            self.peak = max(self.peak, min(peak, 2**31 - 1))
            if peak >= _CLIPPING_LEVEL:
                extremes = (samples >= _CLIPPING_LEVEL) | (samples <= -_CLIPPING_LEVEL)
                self.clipped += int(np.count_nonzero(extremes))


def _from_audio(
    recording: Recording, pieces: Iterable[Piece], front_end: FrontEnd
) -> Iterator[Outcome]:
    unfinished: dict[int, _Utterance | None] = dict.fromkeys(range(len(recording.ids)))
    try:
        for piece in pieces:
            id = recording.ids[piece.span]
            if piece.error:
                del unfinished[piece.span]
                yield id, piece.error
                continue
            utterance = unfinished[piece.span] = unfinished[piece.span] or _Utterance(front_end, id)
            utterance.feed(piece.samples, piece.last)
            if piece.last:
                del unfinished[piece.span]
                member = Member(
                    id,
                    recording.fingerprints[piece.span],
                    utterance.spool.frames,
                    utterance.samples / front_end.sample_frequency,
                    piece.source_rate,
                    piece.source_channels,
                    piece.converted,
                    piece.plain_wav,
                    utterance.peak,
                    utterance.clipped,
                )
                yield id, (member, utterance.spool)
    except BadAudio as cause:
        for span in unfinished:
            yield recording.ids[span], str(cause)


def _from_archives(archives: list[Recording], recipe: Recipe) -> Iterator[Outcome]:
    from asrbatch.corpus.archive import Entry, read_entries

    entries = (
        Entry(id, ark.location, place)
        for ark in archives
        for id, place in zip(ark.ids, ark.places, strict=True)
    )
    fingerprints = (fingerprint for ark in archives for fingerprint in ark.fingerprints)
    frame_seconds = recipe.frame_seconds
    with closing(read_entries(entries)) as matrices:
        for (id, matrix), fingerprint in zip(matrices, fingerprints, strict=True):
            if isinstance(matrix, str):
                yield id, matrix
                continue
            frames, dim = matrix.shape
            if frames and dim != recipe.imported_dim:
                yield id, f"other width: {dim} columns among matrices of {recipe.imported_dim}"
                continue
            spool = Spool()
            spool.append(matrix)
            yield id, (Member(id, fingerprint, frames, frames * frame_seconds), spool)
