"""New audio through a view's whole chain. It reads no stored frame."""

import os
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from asrbatch import cmvn, files
from asrbatch.audio import Span, decode_spans
from asrbatch.audio.given import ONE_CHANNEL, open_given
from asrbatch.errors import BadAudio, UsageError
from asrbatch.features import chain
from asrbatch.features.custom import CustomExtractor
from asrbatch.features.extractor import Extractor
from asrbatch.reading.arguments import require_count, require_number
from asrbatch.reading.rows import Rows
from asrbatch.reading.scaling import Speaker
from asrbatch.reading.snapshot import Snapshot
from asrbatch.recipe import SPEED_RANGE, Recipe
from asrbatch.store.arrays import SPLICED
from asrbatch.store.rounding import as_stored


def extract(
    rows: Rows,
    audio: Any,
    sample_rate: int | None,
    span: Span,
    id: str,
    speaker: Speaker,
    features: Extractor | None,
) -> np.ndarray:
    snapshot = rows.selection.snapshot
    recipe = _recipe_with(snapshot, features)
    with snapshot.members[0].reaching_audio():
        try:
            frames = _decode(snapshot, recipe, audio, sample_rate, span, id)
        except BadAudio as cause:
            if not isinstance(audio, str | os.PathLike):
                raise
            raise BadAudio(f"{files.without_secrets(os.fspath(audio))}: {cause}") from None
    own, kept = cmvn.empty(recipe.dim), []
    for block, spliced in chain.blocks(lambda start, end: frames[start:end], len(frames), recipe):
        cmvn.accumulate(own, block := as_stored(block, recipe))
        if spliced is not None and rows.array == SPLICED:
            block = as_stored(spliced, recipe)
        kept.append(block)
    return rows.of_new(np.concatenate(kept), own, speaker)


def make_span(
    snapshot: Snapshot, start: float, end: float | None, channel: int | None, speed: float
) -> Span:
    channel = _corpus_option(snapshot, "channel") if channel is None else channel
    if not SPEED_RANGE[0] <= require_number("speed", speed) <= SPEED_RANGE[1]:
        raise UsageError(f"speed takes {SPEED_RANGE[0]} to {SPEED_RANGE[1]}, not {speed}")
    return Span(
        require_number("start", start),
        -1.0 if end is None or end == -1 else require_number("end", end),
        -1 if channel is None else require_count("channel", channel, -1),
        speed,
    )


def _corpus_option(snapshot: Snapshot, name: str) -> Any:
    """How the runs were told to read audio. New audio is read in the same way."""
    values = {one.generation.manifest.get("corpus", {}).get(name) for one in snapshot.members}
    if len(values) > 1:
        keyword = name.replace("pcm_", "sample_")
        raise UsageError(f"{snapshot.name} differ in their {name}; give extract the {keyword}")
    return values.pop()


def _decode(
    snapshot: Snapshot, recipe: Recipe, audio: Any, sample_rate: int | None, span: Span, id: str
) -> np.ndarray:
    """The extractor's frames, before any step over the whole utterance."""
    front_end = recipe.front_end
    reader, name = open_given(audio, sample_rate)
    rate, blocks, samples = front_end.sample_rate, [], 0
    with closing(reader):
        stream, most = front_end.raw_stream(id), (front_end.max_seconds or np.inf) * rate
        if not sample_rate and name.lower().endswith((".pcm", ".raw")):
            sample_rate = _corpus_option(snapshot, "pcm_rate")
        if name == ONE_CHANNEL:  # the caller has picked it already
            span = span._replace(channel=0)
        for piece in decode_spans(reader, name, [span], rate, sample_rate):
            if piece.error:
                raise BadAudio(piece.error)
            if (samples := samples + len(piece.samples)) <= most:  # a longer one is only measured
                blocks.append(stream.feed(piece.samples, piece.last))
    if samples > most or not recipe.count_spliced(sum(map(len, blocks))):
        raise BadAudio(chain.why_no_rows(front_end, samples / rate))
    return np.concatenate(blocks)


def _recipe_with(snapshot: Snapshot, features: Extractor | None) -> Recipe:
    """The recipe, holding the user's extractor if the OUT was made by one."""
    recipe = snapshot.recipe
    if not recipe.front_end.has_audio:
        raise UsageError(
            f"{snapshot.name} was made from Kaldi's feature archives, so its front end is unknown"
        )
    if features is None or features == recipe.front_end:
        return recipe
    if not isinstance(features, Extractor):
        raise UsageError(f"features takes an instance of your Extractor, not {features!r}")
    last, kept = snapshot.served
    if last is not features:  # which keeps `setup` from running for every recording
        kept = replace(recipe, front_end=CustomExtractor.of(features))
        if differences := kept.differences(recipe):
            raise UsageError(
                f"{snapshot.name} was made by another extractor: this one has "
                f"{', '.join(differences)}; give the one that the run had"
            )
        snapshot.served = features, kept
    return kept
