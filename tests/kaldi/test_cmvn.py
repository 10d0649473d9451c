import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asrbatch import cmvn, nnet
from asrbatch.errors import AsrbatchError
from tests.kaldi.common import assert_same_table, load_ark
from tests.kaldi.regenerate import STORED


def stats_of(*matrices):
    stats = cmvn.empty(matrices[0].shape[1])
    for matrix in matrices:
        cmvn.accumulate(stats, matrix)
    return stats


def test_worked_example():
    stats = np.array([[13006.95, 198], [917240.7, 0]])
    _, shift, scale = nnet.feature_transform(1, [0], stats).components
    assert shift.values[0] == pytest.approx(-65.69, abs=0.005)
    assert scale.values[0] == pytest.approx(0.05615, abs=0.000005)


def test_statistics_and_normalising_match_stored_kaldi():
    features, speakers = load_ark(STORED / "feats.ark"), load_ark(STORED / "speakers.ark")
    ours = {name: stats_of(features[f"{name}-1"], features[f"{name}-2"]) for name in "ab"}
    assert_same_table(ours, speakers, rtol=1e-7)  # Kaldi rounds each square to float32
    normalized = {key: cmvn.apply(x, ours[key[0]], norm_vars=True) for key, x in features.items()}
    assert_same_table(normalized, load_ark(STORED / "by_speaker.ark"), atol=4e-6)


@given(st.integers(0, 70), st.integers(1, 40), st.integers(0, 70))
def test_any_cut_of_the_frames_gives_float64_sums(count, dim, cut):
    frames = np.random.default_rng(count).normal(1000, 5, (count, dim)).astype(np.float32)
    stats, exact = stats_of(frames[:cut]) + stats_of(frames[cut:]), frames.astype(np.float64)
    expected = [[*exact.sum(0), count], [*(exact**2).sum(0), 0]]
    np.testing.assert_allclose(stats, expected, rtol=1e-13)
    assert np.array_equal(cmvn.from_bytes(cmvn.to_bytes(stats)), stats)


def test_frames_of_another_width_never_reach_the_kernel():
    with pytest.raises(ValueError, match="cannot take"):
        cmvn.accumulate(cmvn.empty(3), np.zeros((5, 4), np.float32))


def test_constant_columns_are_named_and_not_scaled():
    frames = np.tile(np.linspace(-20, 20, 41, dtype=np.float32) / 1.1, (360_001, 1))
    frames[::2, 7] += 0.01
    stats = stats_of(frames)
    constant = [column for column in range(41) if column != 7]
    assert cmvn.constant_columns(stats) == constant
    assert (cmvn.shift_and_scale(stats)[1][constant] == 1).all()
    normalized = cmvn.apply(frames, stats, norm_vars=True)
    assert not normalized[:, constant].any()
    assert normalized[:, 7].std(dtype=np.float64) == pytest.approx(1, abs=1e-3)


def test_no_frames_have_no_mean():
    with pytest.raises(AsrbatchError, match="no frames"):
        cmvn.shift_and_scale(cmvn.empty(3))


def test_reading_needs_neither_numba_nor_pyarrow():
    code = (
        "import sys, asrbatch.cmvn, asrbatch.nnet, asrbatch.kaldi_io.archive;"
        "assert not {'numba', 'pyarrow', 'kaldiio'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
