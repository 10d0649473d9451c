"""A partition's utterances as base features: computed from audio, or read from Kaldi archives."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64, xxh3_64_digest

from asrbatch import files
from asrbatch.audio import Piece, Span, read_spans
from asrbatch.audio.byte_reader import open_file
from asrbatch.errors import BadAudio
from asrbatch.features.options import FrontEnd
from asrbatch.files.local import read_ahead
from asrbatch.pipeline.frame_buffer import FrameBuffer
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
    keys: list[int]
    fingerprints: list[int]
    spans: list[Span]
    places: list[str]  # within an archive


# An utterance's id, and its facts and frames or the cause of its being skipped.
Outcome = tuple[str, tuple[Member, FrameBuffer] | str]


def base_features(
    recordings: list[Recording], recipe: Recipe, digests: dict[int, int]
) -> Generator[Outcome, None, None]:
    """By the end, `digests` holds the digest of each utterance's file, under its key."""
    if recipe.imported_dim:
        yield from _from_archives(recordings, recipe, digests)
        return
    for recording, pieces in _decoded(recordings, recipe.front_end.sample_rate, digests):
        yield from _from_audio(recording, pieces, recipe.front_end)


def hash_sources(recordings: list[Recording]) -> dict[int, int]:
    """The digests that `base_features` would give, without decoding."""
    digests: dict[int, int] = {}

    def hash_file(recording: Recording) -> None:
        with suppress(BadAudio), closing(open_file(recording.location)) as source:
            _note_digest(digests, recording, source.digest())

    if recordings[0].places[0]:
        deque(_matrices(recordings, digests), 0)
    else:
        list(
            (files.at_once if files.is_url(recordings[0].location) else map)(hash_file, recordings)
        )
    return digests


def _note_digest(digests: dict[int, int], recording: Recording, digest: int) -> None:
    for key in recording.keys:
        digests[key] = digest


def _decoded(
    recordings: list[Recording], rate: int, digests: dict[int, int]
) -> Iterator[tuple[Recording, Iterable[Piece]]]:
    ahead: deque[tuple[Recording, Future]] = deque()
    threads = ThreadPoolExecutor(_FILES_AHEAD)
    try:
        for recording in _announced(recordings):
            location, command, directory = recording[:3]
            hashed = partial(_note_digest, digests, recording)
            pieces = read_spans(
                location, recording.spans, rate, command=command, directory=directory, hashed=hashed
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
        self._stream = front_end.raw_stream(id)
        self.buffer, self.hash = FrameBuffer(), xxh3_64()
        self.samples = self.peak = self.clipped = 0

    def feed(self, samples: np.ndarray, last: bool) -> None:
        self.buffer.append(self._stream.feed(samples, last))
        if len(samples):
            self.samples += len(samples)
            peak = max(int(np.maximum.reduce(samples)), -int(np.minimum.reduce(samples)))
            self.hash.update((samples if samples.itemsize == 2 else _to_int16(samples)).data)
            self.peak = max(self.peak, min(peak, 2**31 - 1))
            if peak >= _CLIPPING_LEVEL:
                extremes = (samples >= _CLIPPING_LEVEL) | (samples <= -_CLIPPING_LEVEL)
                self.clipped += int(np.count_nonzero(extremes))


def _to_int16(samples: np.ndarray) -> np.ndarray:
    """So that a digest is the same whether a file holds the samples as integers or as floats."""
    return np.rint(samples).clip(-32768, 32767).astype(np.int16)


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
                    recording.keys[piece.span],
                    recording.fingerprints[piece.span],
                    recording.size,
                    utterance.buffer.frames,
                    utterance.samples / front_end.sample_frequency,
                    int.from_bytes(utterance.hash.digest(), signed=True),
                    0,
                    piece.source_rate,
                    piece.source_channels,
                    piece.converted,
                    piece.plain_wav,
                    utterance.peak,
                    utterance.clipped,
                )
                yield id, (member, utterance.buffer)
    except BadAudio as cause:
        for span in unfinished:
            yield recording.ids[span], str(cause)


def _matrices(
    archives: list[Recording], digests: dict[int, int]
) -> Iterator[tuple[Recording, int, np.ndarray | str]]:
    """Each matrix is its own source: many partitions share an archive."""
    from asrbatch.corpus.archive import Entry, read_entries

    rows = [(ark, row) for ark in archives for row in range(len(ark.ids))]
    entries = (Entry(ark.ids[row], ark.location, ark.places[row]) for ark, row in rows)
    with closing(read_entries(entries)) as matrices:
        for (ark, row), (_, matrix) in zip(rows, matrices, strict=True):
            if not isinstance(matrix, str):
                digest = xxh3_64_digest(np.ascontiguousarray(matrix).ravel().data)
                digests[ark.keys[row]] = int.from_bytes(digest, signed=True)
            yield ark, row, matrix


def _from_archives(
    archives: list[Recording], recipe: Recipe, digests: dict[int, int]
) -> Iterator[Outcome]:
    frame_seconds = recipe.frame_seconds
    for ark, row, matrix in _matrices(archives, digests):
        id, key = ark.ids[row], ark.keys[row]
        if isinstance(matrix, str):
            yield id, matrix
            continue
        frames, dim = matrix.shape
        if frames and dim != recipe.imported_dim:
            yield id, f"other width: {dim} columns among matrices of {recipe.imported_dim}"
            continue
        buffer = FrameBuffer()
        buffer.append(matrix)
        facts = ark.fingerprints[row], ark.size, frames, frames * frame_seconds, digests[key]
        yield id, (Member(id, key, *facts), buffer)
