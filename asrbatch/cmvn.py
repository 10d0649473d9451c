"""Mean and variance statistics, in Kaldi's layout.

Statistics are a (2, dim + 1) float64 array: the sums and then the frame count, above the sums of
squares and a zero. Adding two such arrays merges them.
"""

import io
from collections.abc import Callable
from functools import cache

import numpy as np

from asrbatch import kaldi_io
from asrbatch.errors import AsrbatchError

# A variance below this share of the squared mean is rounding in the sums, not a signal.
DOUBLE_RESOLUTION = 1e-10
SINGLE_RESOLUTION = 2e-6  # for statistics that went through float32 or text

NNET_VAR_FLOOR = 1e-10
_APPLY_VAR_FLOOR = 1e-20
_ALL_FRAMES = np.array([2**62])
_GLOBAL_ADVICE = (
    "use OUT/cmvn.stats, or have Kaldi sum them into a plain file: "
    "compute-cmvn-stats scp:feats.scp global.stats"
)


def empty(dim: int) -> np.ndarray:
    return np.zeros((2, dim + 1))


def accumulate(stats: np.ndarray, frames: np.ndarray) -> None:
    """Add (frames, dim) float32 `frames` to `stats`, in place."""
    accumulate_runs(stats[None], frames, _ALL_FRAMES)


def accumulate_runs(stats: np.ndarray, frames: np.ndarray, ends: np.ndarray) -> None:
    """Add the run of `frames` before each of `ends` to the statistics with its number."""
    if frames.ndim != 2 or stats.shape != (len(ends), 2, frames.shape[1] + 1) or stats.dtype != "d":
        shape = stats.shape[1:]
        raise ValueError(f"statistics of shape {shape} cannot take frames of {frames.shape}")
    # Always read-only, since Numba would compile once more for a writable array.
    frames = np.ascontiguousarray(frames, np.float32).view()
    frames.setflags(write=False)
    _kernel()(stats, frames, ends)


@cache
def _kernel() -> Callable[[np.ndarray, np.ndarray, np.ndarray], None]:
    from asrbatch.compiled import compiled

    return compiled(_add_runs)


def _add_runs(each_stats: np.ndarray, all_frames: np.ndarray, ends: np.ndarray) -> None:
    start = 0
    for run in range(len(ends)):
        stats, frames, start = each_stats[run], all_frames[start : ends[run]], ends[run]
        count, dim = frames.shape
        whole = count - count % 4
        # Four rows a step: the totals are loaded and stored a quarter as often.
        for row in range(0, whole, 4):
            for column in range(dim):
                a, b = np.float64(frames[row, column]), np.float64(frames[row + 1, column])
                c, d = np.float64(frames[row + 2, column]), np.float64(frames[row + 3, column])
                stats[0, column] += (a + b) + (c + d)
                stats[1, column] += (a * a + b * b) + (c * c + d * d)
        for row in range(whole, count):
            for column in range(dim):
                a = np.float64(frames[row, column])
                stats[0, column] += a
                stats[1, column] += a * a
        stats[0, dim] += count


def mean_and_variance(stats: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    count = stats[0, -1]
    if not count > 0:
        raise AsrbatchError("the statistics count no frames, so they have no mean")
    mean = stats[0, :-1] / count
    return mean, stats[1, :-1] / count - mean * mean


def constant_columns(stats: np.ndarray, resolution: float = DOUBLE_RESOLUTION) -> list[int]:
    """The columns that never vary. They are shifted to zero but not scaled."""
    mean, variance = mean_and_variance(stats)
    return np.flatnonzero(variance <= resolution * mean * mean).tolist()


def shift_and_scale(
    stats: np.ndarray,
    std_dev: float = 1.0,
    var_floor: float = NNET_VAR_FLOOR,
    resolution: float = DOUBLE_RESOLUTION,
) -> tuple[np.ndarray, np.ndarray]:
    """Float32 vectors that give (frames + shift) * scale a mean of 0 and deviation `std_dev`.

    A constant column has scale 1. Kaldi scales it by up to 100,000, as rounding happens to fall.
    """
    mean, variance = mean_and_variance(stats)
    variance = np.maximum(variance, var_floor)
    variance[constant_columns(stats, resolution)] = std_dev**2
    return (-mean).astype(np.float32), (std_dev / np.sqrt(variance)).astype(np.float32)


def apply(frames: np.ndarray, stats: np.ndarray, norm_vars: bool = False) -> np.ndarray:
    """What apply-cmvn gives: a new array, less the mean and perhaps over the deviation."""
    shift, scale = shift_and_scale(stats, var_floor=_APPLY_VAR_FLOOR)
    normalized = frames + shift
    if norm_vars:
        normalized *= scale
    return normalized


def before_deltas(stats: np.ndarray, bins: int) -> np.ndarray:
    """Statistics that do to frames with deltas what apply-cmvn does ahead of add-deltas.

    A shift of the first `bins` columns leaves their deltas as they are, and a scale carries over.
    """
    if stats.shape[1] == bins + 1:
        return stats
    variance = mean_and_variance(stats)[1]
    variance[constant_columns(stats)] = 1
    carried = stats.copy()
    carried[0, bins:-1] = 0
    carried[1, bins:-1] = np.resize(variance[:bins], len(variance) - bins) * stats[0, -1]
    return carried


def apply_before_deltas(rows: np.ndarray, stats: np.ndarray, bins: int, norm_vars: bool) -> None:
    """Change spliced rows, in place, to those of apply-cmvn | add-deltas | splice-feats."""
    shift, scale = shift_and_scale(before_deltas(stats, bins), var_floor=_APPLY_VAR_FLOOR)
    frames = rows.shape[1] // len(shift)
    rows += np.tile(shift, frames)
    if norm_vars:
        rows *= np.tile(scale, frames)


def to_bytes(stats: np.ndarray) -> bytes:
    return kaldi_io.matrix_bytes(np.asarray(stats, np.float64))


def from_bytes(data: bytes) -> np.ndarray:
    """Global statistics from a Kaldi matrix file, binary or text."""
    data = data.removeprefix(b"\xef\xbb\xbf")
    stream: io.BufferedReader = io.BufferedReader(io.BytesIO(data))
    if not data.lstrip().startswith((kaldi_io.BINARY, b"[")):
        raise kaldi_io.FormatError(_why_not_global(stream))
    stats = kaldi_io.read_matrix(stream).astype(np.float64)
    if stats.shape[0] != 2 or stats.shape[1] < 2 or not np.isfinite(stats).all():
        raise kaldi_io.FormatError(
            f"statistics are 2 rows of finite numbers, but this {stats.shape[0]} x "
            f"{stats.shape[1]} matrix is not; {_GLOBAL_ADVICE}"
        )
    return stats


def resolution_of(data: bytes) -> float:
    """How finely the statistics in a file can tell a variance from none."""
    return DOUBLE_RESOLUTION if data.startswith(kaldi_io.BINARY + b"DM") else SINGLE_RESOLUTION


def _why_not_global(stream: io.BufferedReader) -> str:
    if stream.peek().lstrip().startswith(b"{"):
        return "it is JSON, as WeNet's global_cmvn is, not a Kaldi matrix; use OUT/cmvn.stats"
    try:
        key = kaldi_io.read_key(stream)
        if b".ark:" not in stream.peek():
            kaldi_io.skip_matrix(stream)
    except kaldi_io.FormatError:
        return f"it is not a Kaldi matrix of statistics; {_GLOBAL_ADVICE}"
    return (
        f"it holds per-utterance or per-speaker statistics (the first is for {key!r}), "
        f"but a transform needs global ones; {_GLOBAL_ADVICE}"
    )
