"""The utterances most likely to be wrong, judged from the index alone."""

import json
import os
import warnings
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch import files
from asrbatch.calls import public_call
from asrbatch.errors import UsageError
from asrbatch.report.readable import ReadableDataset
from asrbatch.store import layout, like, overlap
from asrbatch.store.generation import Generation, open_generation
from asrbatch.store.index import decode_index
from asrbatch.tokenizer.codec import Tokenizer

_SOURCE = ["audio", "container", "member"]
_COLUMNS = [*overlap.COLUMNS, *_SOURCE, "seconds", "speed", "clipped", "distance"]

# Distant microphones are quiet throughout, so the limit follows the corpus, from -60 to -40 dBFS.
_SILENT_BELOW_MEDIAN = 30
_SILENT_PEAKS = (33, 328)
# Normalising to full scale puts a few samples there, and does no harm.
_CLIPPED_SHARE, _CLIPPED_SAMPLES = 0.001, 10
# A clip that holds only a sound or two has that sound's mean, whatever the corpus's is.
_LEAST_FAR, _ONE_SOUND_S = 1.0, 0.3
# Quick English is about 20 letters a second. The spare letters allow for one tightly cut word.
_LETTERS_PER_S, _SPARE_LETTERS = 30, 10
# Spelled letters and digits are slow, so the limit follows the corpus. Ends may be silent.
_SLOW_BELOW_MEDIAN, _SLOW_LETTERS_PER_S, _SILENT_ENDS_S = 4, (0.5, 3), 4
_LETTERS_PER_SYLLABLE = 2.5
_SYLLABLE_LEAD_BYTES = (0xE3, 0xED)  # in UTF-8: kana, Chinese characters and Hangul
_BATCH_ROWS, _ENCODED_ROWS = 1 << 16, 1 << 12


class Sign(NamedTuple):
    name: str
    rule: str  # ends the sentence "Listed when ..."
    measure: str  # what `values` are
    values: np.ndarray  # for every utterance
    rows: np.ndarray  # those that show the sign, worst first
    twins: pa.Array | None = None  # for each of `rows`, the id that has the same audio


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
    """Every utterance that the report flags, each sign's worst first.

    The columns are `id`, `sign`, `value`, `audio` and `same_as`, the id with the same audio.
    """
    generation = generation_of(out)
    index = read_index(generation)
    if note := describe_unchecked(index):
        warnings.warn(note, stacklevel=3)
    return list_suspects(index, find_signs(index, generation))


def list_suspects(index: pa.Table, signs: list[Sign]) -> pa.Table:
    return pa.concat_tables(
        pa.table(
            {
                "id": index["id"].take(sign.rows),
                "sign": pa.repeat(sign.name, len(sign.rows)),
                "value": sign.values[sign.rows].astype(np.float64),
                "audio": audio_paths(index.select(_SOURCE).take(sign.rows)),
                "same_as": sign.twins or pa.nulls(len(sign.rows), pa.string()),
            }
        )
        for sign in signs
    )


def audio_paths(rows: pa.Table) -> pa.ChunkedArray:
    """A member of a container follows it after a colon."""
    colon = pa.scalar(":", pa.large_string())
    return pc.coalesce(
        rows["audio"],
        pc.binary_join_element_wise(rows["container"], rows["member"], colon),
        rows["container"],
    )


def describe_unchecked(index: pa.Table) -> str | None:
    if not (count := overlap.count_unchecked(index)):
        return None
    return (
        f"{count:,} of {len(index):,} utterances are unchecked for duplicates and leaks, since "
        "parts of format 1 have no digests. A run with overwrite adds them."
    )


def find_signs(index: pa.Table, generation: Generation) -> list[Sign]:
    """Each sign that this OUT can show: imported features have no samples to judge."""
    seconds, front_end = index["seconds"].to_numpy(), generation.recipe.front_end
    signs = []
    if front_end.has_audio:
        samples = seconds * front_end.sample_rate
        signs += [_silent(index["peak"].to_numpy()), _clipped(index["clipped"].to_numpy(), samples)]
    signs.append(_far(index["distance"].to_numpy(), seconds))
    if index["text"].null_count < len(index):
        letters, spoken = _letters(index["text"]), seconds * index["speed"].to_numpy()
        signs += [
            _too_long(letters, spoken),
            _too_short(letters, spoken, index["text"].is_valid().to_numpy()),
        ]
        if (tokenizer := _external_tokenizer(generation)) and tokenizer.is_whisper:
            signs.append(_too_many_tokens(index["text"], tokenizer))
    signs.append(_duplicates(index))
    if layout.OVERLAP in generation.checksums:
        signs.append(_in_training_set(index, generation))
    return signs


def _duplicates(index: pa.Table) -> Sign:
    """All but the first of each group, so that excluding them keeps one."""
    digests, is_original = overlap.audio_digests(index), index["speed"].to_numpy() == 1
    candidates = np.flatnonzero((digests != 0) & (is_original | ~is_original.any()))
    _, firsts, groups, sizes = np.unique(digests[candidates], True, True, True)
    twins, copies = np.arange(len(index)), np.ones(len(index), np.int64)
    twins[candidates], copies[candidates] = candidates[firsts[groups]], sizes[groups]
    rows = _worst_first(twins != np.arange(len(index)), copies)
    rule = "an utterance before it has the very same samples, under any name or lossless format."
    return Sign(
        "duplicate", rule, "copies", copies, rows, index["id"].take(twins[rows]).combine_chunks()
    )


def _in_training_set(index: pa.Table, generation: Generation) -> Sign:
    """As the run found it, unless the training OUT is at hand and has changed since."""
    found = json.loads(generation.read(layout.OVERLAP))
    if (training := like.find_training(generation)) and training.name != found["training"]:
        found = overlap.find_overlap(index, training)
    ids, twins = (
        pa.array(list(side), pa.string()) for side in (found["audio"], found["audio"].values())
    )
    rows = np.flatnonzero(pc.is_in(index["id"], ids).to_numpy())
    rule = "the training set has an utterance with the very same samples."
    return Sign("in the training set", rule, "duration", index["seconds"].to_numpy(), rows, twins)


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


def _too_short(letters: np.ndarray, seconds: np.ndarray, transcribed: np.ndarray) -> Sign:
    rates = letters / seconds
    limit = np.clip(np.median(rates[transcribed]) / _SLOW_BELOW_MEDIAN, *_SLOW_LETTERS_PER_S)
    rows = _worst_first(transcribed & (letters < limit * (seconds - _SILENT_ENDS_S)), -rates)
    rule = f"it has under {limit:.1f} letters a second, even with {_SILENT_ENDS_S} s of silence."
    return Sign("transcript too short", rule, "letters/s", rates, rows)


def _external_tokenizer(generation: Generation) -> Tokenizer | None:
    info = generation.tokenizer_info()
    return Tokenizer(generation.tokenizer_files()) if info and "library" in info else None


def _too_many_tokens(texts: pa.ChunkedArray, tokenizer: Tokenizer) -> Sign:
    """A token holds at least a byte, so only the longest texts are encoded."""
    most, counts = tokenizer.most_text_tokens, np.zeros(len(texts), np.int64)
    long = np.flatnonzero(pc.binary_length(texts).fill_null(0).to_numpy() > most)
    for start in range(0, len(long), _ENCODED_ROWS):
        rows = long[start : start + _ENCODED_ROWS]
        encoded = tokenizer.library.encode_batch(texts.take(rows).to_pylist(), special=False)
        counts[rows] = list(map(len, encoded))
    rule = f"its text has over {most} tokens, which is all that Whisper has room for."
    return Sign("too many tokens", rule, "tokens", counts, _worst_first(counts > most, counts))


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
