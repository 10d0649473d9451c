"""On a worker: a partition's recordings, through their audio source and the extractor."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64

from asrbatch.audio import Piece, Span, decode_spans
from asrbatch.audio.sources import Address, AudioSource
from asrbatch.audio.sources.matrices import matrix_digest, read_matrices
from asrbatch.errors import BadAudio
from asrbatch.features.extractor import Extractor
from asrbatch.features.samples import to_int16
from asrbatch.pipeline.frame_buffer import FrameBuffer
from asrbatch.store.records import Member

_CLIPPING_LEVEL = 32700
_SAMPLES_AHEAD, _COST_OF_A_PIECE = 1 << 21, 4096


class Recordings(NamedTuple):
    """Recordings of one audio source and their utterances, as columns, which pickle quickly."""

    source: AudioSource
    # For each recording.
    locations: list[str]
    members: list[str | None]
    offsets: list[int]
    sizes: list[int]
    seek_points: list[bytes | None]
    starts: list[int]  # of its utterances in the lists below, and then their total
    # For each utterance.
    ids: list[str]
    keys: list[int]
    fingerprints: list[int]
    spans: list[Span]
    pcm_rate: int | None  # of headerless audio

    def addresses(self) -> list[Address]:
        columns = self.locations, self.members, self.offsets, self.sizes, self.seek_points
        return list(map(Address, *columns))

    def utterances(self) -> Iterator[range]:
        """Each recording's."""
        return (range(*ends) for ends in pairwise(self.starts))


# An utterance's id, and its facts and frames or the cause of its being skipped.
Outcome = tuple[str, tuple[Member, FrameBuffer] | str]
# An utterance's number in its Recordings, its recording's size, and its next samples.
_Decoded = tuple[int, int, Piece]


def extract(
    partition: list[Recordings], extractor: Extractor, digests: dict[int, int]
) -> Generator[Outcome, None, None]:
    """By the end, `digests` holds the digest of each utterance's recording, under its key."""
    read = _from_audio if extractor.has_audio else _from_matrices
    for recordings in partition:
        yield from read(recordings, extractor, digests)


def hash_sources(partition: list[Recordings]) -> dict[int, int]:
    """The digests that `extract` would give, without decoding."""
    return {
        recordings.keys[row]: digest
        for recordings in partition
        for rows, digest in zip(
            recordings.utterances(), recordings.source.digests(recordings.addresses()), strict=True
        )
        for row in rows
    }


def _from_audio(
    recordings: Recordings, extractor: Extractor, digests: dict[int, int]
) -> Iterator[Outcome]:
    begun: dict[int, _Utterance] = {}
    with closing(_decode(recordings, extractor.sample_rate, digests)) as pieces:
        for row, size, piece in _decoding_ahead(pieces):
            id = recordings.ids[row]
            utterance = begun.pop(row, None) or _Utterance(extractor, id)
            utterance.feed(piece)
            if piece.last:
                facts = recordings.keys[row], recordings.fingerprints[row], size
                yield id, utterance.outcome(piece, *facts)
            else:
                begun[row] = utterance


def _decode(
    recordings: Recordings, sample_rate: int, digests: dict[int, int]
) -> Generator[_Decoded, None, None]:
    """Every utterance gets a last piece, which may hold the cause of its being skipped."""
    source, addresses = recordings.source, recordings.addresses()
    with closing(source.open_all(addresses)) as openers:
        for address, rows, opener in zip(addresses, recordings.utterances(), openers, strict=True):
            unfinished = set(rows)
            try:
                with closing(opener()) as reader:
                    name = "" if source.is_secret else address.name
                    spans = recordings.spans[rows.start : rows.stop]
                    for piece in decode_spans(
                        reader, name, spans, sample_rate, recordings.pcm_rate
                    ):
                        if piece.last:
                            unfinished.remove(rows[piece.span])
                        yield rows[piece.span], address.size, piece
                    digest = source.digest(reader)
                    for row in rows:
                        digests[recordings.keys[row]] = digest
            except BadAudio as cause:
                where = f" ({address.member} in {address.location})" * bool(address.member)
                detail = str(cause) if ":" in str(cause) or not where else f"{cause}:"
                failure = Piece(0, np.empty(0, np.int16), True, 0, 0, detail + where)
                for row in sorted(unfinished):
                    yield row, address.size, failure


def _decoding_ahead(pieces: Iterable[_Decoded]) -> Iterator[_Decoded]:
    """The same pieces, decoded many at a time.

    Decoding and extracting by turns would push each other's code out of the CPU's caches.
    """
    ahead, samples = [], 0
    for decoded in pieces:
        ahead.append(decoded)
        samples += len(decoded[2].samples) + _COST_OF_A_PIECE
        if samples >= _SAMPLES_AHEAD:
            yield from ahead
            ahead, samples = [], 0
    yield from ahead


class _Utterance:
    """One utterance while its audio arrives."""

    def __init__(self, extractor: Extractor, id: str) -> None:
        self._id, self._rate, self._stream = id, extractor.sample_rate, extractor.raw_stream(id)
        self._most_samples = (extractor.max_seconds or np.inf) * self._rate
        self._buffer, self._hash = FrameBuffer(), xxh3_64()
        self._samples = self._peak = self._clipped = 0
        self._error: str | None = None

    def feed(self, piece: Piece) -> None:
        samples = piece.samples
        self._error = piece.error or self._error
        if self._error:
            return
        self._samples += len(samples)
        if len(samples):
            self._hash.update((samples if samples.itemsize == 2 else to_int16(samples)).data)
            peak = max(int(np.maximum.reduce(samples)), -int(np.minimum.reduce(samples)))
            self._peak = max(self._peak, min(peak, 2**31 - 1))
            if peak >= _CLIPPING_LEVEL:
                extremes = (samples >= _CLIPPING_LEVEL) | (samples <= -_CLIPPING_LEVEL)
                self._clipped += int(np.count_nonzero(extremes))
        if self._samples <= self._most_samples:  # a longer one is only measured
            try:
                self._buffer.append(self._stream.feed(samples, piece.last))
            except BadAudio as cause:
                self._error = str(cause)

    def outcome(
        self, last: Piece, key: int, fingerprint: int, source_size: int
    ) -> tuple[Member, FrameBuffer] | str:
        if self._error:
            return self._error
        member = Member(
            self._id,
            key,
            fingerprint,
            source_size,
            frames=self._buffer.frames if self._samples <= self._most_samples else 0,
            seconds=self._samples / self._rate,
            sample_digest=int.from_bytes(self._hash.digest(), signed=True),
            source_rate=last.source_rate,
            source_channels=last.source_channels,
            converted=last.converted,
            plain_wav=last.plain_wav,
            cut_short=last.cut_short,
            peak=self._peak,
            clipped=self._clipped,
        )
        return member, self._buffer


def _from_matrices(
    recordings: Recordings, extractor: Extractor, digests: dict[int, int]
) -> Iterable[Outcome]:
    frame_seconds = extractor.frame_seconds
    with closing(read_matrices(recordings.addresses())) as matrices:
        for rows, size, matrix in zip(
            recordings.utterances(), recordings.sizes, matrices, strict=True
        ):
            if not isinstance(matrix, str) and not len(matrix):
                matrix = np.empty((0, extractor.dim), np.float32)
            elif not isinstance(matrix, str) and matrix.shape[1] != extractor.dim:
                matrix = f"other width: {matrix.shape[1]} columns among matrices of {extractor.dim}"
            for row in rows:
                id, key = recordings.ids[row], recordings.keys[row]
                if isinstance(matrix, str):
                    yield id, matrix
                    continue
                buffer, digests[key] = FrameBuffer(), matrix_digest(matrix)
                buffer.append(matrix)
                facts = size, len(matrix), len(matrix) * frame_seconds, digests[key]
                yield id, (Member(id, key, recordings.fingerprints[row], *facts), buffer)
