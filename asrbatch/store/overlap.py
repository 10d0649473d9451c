"""What a dev or test set shares with its training set, judged from the two indexes."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch.store import layout
from asrbatch.store.generation import Generation
from asrbatch.store.index import decode_index

COLUMNS = ["id", "speaker", "text", "sample_digest", "peak", "source_rate"]


def audio_digests(index: pa.Table) -> np.ndarray:
    """0 where there is nothing to compare: in parts of format 1, and for digital silence."""
    is_silence = (index["peak"].to_numpy() == 0) & (index["source_rate"].to_numpy() > 0)
    return np.where(is_silence, 0, index["sample_digest"].fill_null(0).to_numpy())


def count_unchecked(index: pa.Table) -> int:
    return int((index["sample_digest"].fill_null(0).to_numpy() == 0).sum())


def find_overlap(index: pa.Table, training: Generation) -> dict[str, Any]:
    """`audio` maps each id to the training utterance with the same samples. The rest are counts."""
    theirs = decode_index(training.read(layout.INDEX), COLUMNS)
    digests = audio_digests(index)
    twins = pc.index_in(pa.array(digests, mask=digests == 0), pa.array(audio_digests(theirs)))
    ids = index["id"].filter(twins.is_valid()), theirs["id"].take(twins.drop_null())
    speakers = pc.unique(index["speaker"].drop_null())
    ours, others = (_sentences(table["text"]) for table in (index, theirs))
    shared = pc.unique(others.filter(pc.is_in(others, pc.unique(ours))))  # hashing the smaller set
    return {
        "training": training.name,
        "audio": dict(zip(ids[0].to_pylist(), ids[1].to_pylist(), strict=True)),
        "speakers": pc.is_in(speakers, pc.unique(theirs["speaker"])).true_count,
        "sentences": pc.sum(pc.is_in(ours, shared), min_count=0).as_py(),
        "unchecked": count_unchecked(index) + count_unchecked(theirs),
    }


def _sentences(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.utf8_lower(texts.filter(pc.not_equal(texts, "")))
