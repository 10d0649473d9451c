"""Splicing: each frame beside its neighbours, with the edge frames repeated."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np


def splice_view(features: np.ndarray, left: int, right: int) -> np.ndarray:
    """(frames, dim) to (frames, (left + 1 + right) * dim), as overlapping rows of one buffer."""
    frames, dim = features.shape
    padded = np.empty((left + frames + right, dim), features.dtype)
    if frames:
        padded[:left] = features[0]
        padded[left : left + frames] = features
        padded[left + frames :] = features[-1]
    return _windows(padded, left + 1 + right, frames)


def splice_joined(
    features: np.ndarray, lengths: Sequence[int], left: int, right: int
) -> list[np.ndarray]:
    """`splice_view` of each of the utterances that stand end to end in `features`."""
    ends, repeats = np.cumsum(lengths), np.ones(len(features), np.intp)
    repeats[ends - lengths] += left
    repeats[ends - 1] += right
    padded = features.repeat(repeats, axis=0)
    windows = _windows(padded, left + 1 + right, len(padded) - left - right)
    starts = accumulate((left + length + right for length in lengths), initial=0)
    return [windows[start : start + length] for start, length in zip(starts, lengths, strict=False)]


def _windows(padded: np.ndarray, width: int, count: int) -> np.ndarray:
    return np.ndarray((count, width * padded.shape[1]), padded.dtype, padded, 0, padded.strides)


def splice(features: np.ndarray, offsets: Sequence[int]) -> np.ndarray:
    """Row t joins the rows t + offset, clamped to the utterance, in the order of `offsets`."""
    frames, dim = features.shape
    # Any offset past the utterance's length means its edge frame, so the padding stays small.
    offsets = [max(-frames, min(frames, offset)) for offset in offsets]
    left, right = max(0, -min(offsets)), max(0, max(offsets))
    window = splice_view(features, left, right)
    if offsets == list(range(-left, right + 1)):
        return window.copy()
    blocks = window.reshape(frames, left + 1 + right, dim)
    return blocks[:, [left + offset for offset in offsets]].reshape(frames, len(offsets) * dim)
