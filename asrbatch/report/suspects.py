"""The utterances most likely to be wrong, judged from the index alone."""

import os
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch import files
from asrbatch.calls import public_call
from asrbatch.errors import UsageError
from asrbatch.recipe import Recipe
from asrbatch.report.readable import ReadableDataset
from asrbatch.store import layout
from asrbatch.store.generation import Generation, open_generation
from asrbatch.store.index import decode_index

_COLUMNS = ["id", "speaker", "text", "seconds", "speed", "peak", "clipped", "distance"]

# Distant microphones are quiet throughout, so the limit follows the corpus, from -60 to -40 dBFS.
_SILENT_BELOW_MEDIAN = 30
_SILENT_PEAKS = (33, 328)
# Normalising to full scale puts a few samples there, and does no harm.
_CLIPPED_SHARE, _CLIPPED_SAMPLES = 0.001, 10
# A clip that holds only a sound or two has that sound's mean, whatever the corpus's is.
_LEAST_FAR, _ONE_SOUND_S = 1.0, 0.3
# Quick English is about 20 letters a second. The spare letters allow for one tightly cut word.
_LETTERS_PER_S, _SPARE_LETTERS = 30, 10
_LETTERS_PER_SYLLABLE = 2.5
_SYLLABLE_LEAD_BYTES = (0xE3, 0xED)  # in UTF-8: kana, Chinese characters and Hangul
_BATCH_ROWS = 1 << 16


class Sign(NamedTuple):
    name: str
    rule: str  # ends the sentence "Listed when ..."
    measure: str  # what `values` are
    values: np.ndarray  # for every utterance
    rows: np.ndarray  # those that show the sign, worst first


def read_index(generation: Generation) -> pa.Table:
    return decode_index(generation.read(layout.INDEX), _COLUMNS)


def generation_of(out: files.PathLike | ReadableDataset) -> Generation:
    if isinstance(out, str | os.PathLike):
        return open_generation(files.resolve(out))
    if len(out) < out.summary["written"]:
        raise UsageError("this describes a whole OUT; give the dataset, not a subset of it")
    return out.generation


@public_call
def find_suspects(
    out: files.PathLike | ReadableDataset, *, storage_options: Any = None
) -> pa.Table:
    """Every utterance that the report flags: `id`, `sign` and `value`, each sign's worst first."""
    generation = generation_of(out)
    index = read_index(generation)
    return pa.concat_tables(
        pa.table(
            {
                "id": index["id"].take(sign.rows),
                "sign": pa.repeat(sign.name, len(sign.rows)),
                "value": sign.values[sign.rows].astype(np.float64),
            }
        )
        for sign in find_signs(index, generation.recipe)
    )


def find_signs(index: pa.Table, recipe: Recipe) -> list[Sign]:
    """Each sign that this OUT can show: imported features have no samples to judge."""
    seconds = index["seconds"].to_numpy()
    signs = []
    if recipe.front_end.has_audio:
        samples = seconds * recipe.front_end.sample_rate
        signs += [_silent(index["peak"].to_numpy()), _clipped(index["clipped"].to_numpy(), samples)]
    signs.append(_far(index["distance"].to_numpy(), seconds))
    if index["text"].null_count < len(index):
        signs.append(_too_long(_letters(index["text"]), seconds * index["speed"].to_numpy()))
    return signs


def _worst_first(flagged: np.ndarray, badness: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(flagged)
    return rows[np.argsort(-badness[rows], kind="stable")]


def _silent(peaks: np.ndarray) -> Sign:
    limit = int(np.clip(np.median(peaks) / _SILENT_BELOW_MEDIAN, *_SILENT_PEAKS))
    rule = f"no sample reaches {limit}, on a scale to 32,767."
    return Sign("silent", rule, "peak", peaks, _worst_first(peaks < limit, -peaks))


def _clipped(clipped: np.ndarray, samples: np.ndarray) -> Sign:
    shares = clipped / samples
    rows = _worst_first((shares >= _CLIPPED_SHARE) & (clipped >= _CLIPPED_SAMPLES), shares)
    rule = f"at least {_CLIPPED_SHARE:.1%} of the samples are at full scale."
    return Sign("clipped", rule, "% clipped", 100 * shares, rows)


def _far(distances: np.ndarray, seconds: np.ndarray) -> Sign:
    lower, upper = np.percentile(distances, [25, 75])
    fence = max(_LEAST_FAR, upper + 3 * (upper - lower))
    limits = np.maximum(fence, _LEAST_FAR * np.sqrt(1 + _ONE_SOUND_S / seconds))
    rule = (
        f"the mean frame is over {fence:.2f} deviations from the corpus's; "
        f"the median utterance's is {np.median(distances):.2f}."
    )
    rows = _worst_first(distances > limits, distances)
    return Sign("far from the mean", rule, "deviations", distances, rows)


def _too_long(letters: np.ndarray, seconds: np.ndarray) -> Sign:
    rates = letters / seconds
    rows = _worst_first(letters > _LETTERS_PER_S * seconds + _SPARE_LETTERS, rates)
    rule = (
        f"it has over {_LETTERS_PER_S} letters a second, which hardly anyone speaks. "
        f"A Hangul, kana or Chinese character counts as {_LETTERS_PER_SYLLABLE}."
    )
    return Sign("transcript too long", rule, "letters/s", rates, rows)


def _letters(texts: pa.ChunkedArray) -> np.ndarray:
    """Each text's length, in about the letters that English would need for its sounds."""
    counts = []
    for start in range(0, len(texts), _BATCH_ROWS):
        batch = pa.concat_arrays(texts[start : start + _BATCH_ROWS].fill_null("").chunks)
        _, offsets, content = batch.buffers()
        bounds = np.frombuffer(offsets, np.int64, len(batch) + 1)
        encoded = np.frombuffer(content, np.uint8, bounds[-1])
        low, high = _SYLLABLE_LEAD_BYTES
        syllables = np.flatnonzero((encoded >= low) & (encoded <= high))
        extra = (_LETTERS_PER_SYLLABLE - 1) * np.diff(np.searchsorted(syllables, bounds))
        counts.append(pc.utf8_length(batch).to_numpy() + extra)
    return np.concatenate(counts)
