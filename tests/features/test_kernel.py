"""The kernel against its definition, and what must hold however it is called."""

import os
import pickle
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asrbatch import Fbank, Mfcc, Spectrogram, UsageError
from asrbatch.features import stream
from asrbatch.features.deltas import add_deltas
from tests.features import reference
from tests.features.mixes import mix
from tests.features.oracle import assert_matches, voice
from tests.support import ROOT

VOICE = voice(70_000)


@pytest.mark.parametrize("seed", range(250))
def test_option_mix_against_float64(seed):
    front_end = mix(seed, sample_scale=[1, 2**-15, 3][seed % 3])
    clip = VOICE[: front_end.window_samples + 33 * front_end.shift_samples]
    assert_matches(front_end, front_end.compute(clip), reference.compute(front_end, clip), 1e-5)


def test_every_even_fft_size():
    for size in [*range(4, 260, 2), 398, 1102, 1200, 4096, 65536]:
        front_end = Spectrogram(
            dither=0,
            sample_frequency=1000,
            frame_length=size,
            window_type="hamming",
            round_to_power_of_two=False,
            return_raw_fft=size % 16 == 0,
        )
        clip = VOICE[: size + 20]
        assert front_end.fft_size == size
        assert_matches(front_end, front_end.compute(clip), reference.compute(front_end, clip))


def test_logarithm_is_as_exact_as_float32():
    clip = VOICE * np.geomspace(1e-6, 1e3, len(VOICE))
    linear = Fbank(dither=0, use_log_fbank=False).compute(clip).astype(float)
    exact = np.log(np.maximum(linear, reference.EPSILON))
    np.testing.assert_allclose(Fbank(dither=0).compute(clip), exact, rtol=2e-7, atol=2e-7)


@settings(max_examples=300)
@given(
    seed=st.integers(0, 500),
    dither=st.sampled_from([0, 1]),
    sizes=st.lists(st.integers(0, 3) | st.integers(0, 500) | st.integers(0, 6000), max_size=10),
)
def test_stream_gives_the_same_bits_however_it_is_cut(seed, dither, sizes):
    front_end = mix(seed, dither=dither, subtract_mean=False)
    clip = VOICE[: sum(sizes)]
    pieces, opened = (
        np.split(clip, np.cumsum(sizes, dtype=int)[: len(sizes) - seed % 2]),
        front_end.stream("a"),
    )
    fed = [
        opened.feed(piece.astype(["i2", "f4"][n % 2]), last=n == len(pieces) - 1)
        for n, piece in enumerate(pieces)
    ]
    assert np.concatenate(fed).tobytes() == front_end.compute(clip, "a").tobytes()


def test_stream_copies_what_it_keeps_and_ends_once():
    front_end, buffer = Mfcc(), VOICE[:1000].copy()
    opened = front_end.stream()
    first = opened.feed(buffer, last=False)
    buffer[:] = VOICE[1000:2000]
    both = np.concatenate([first, opened.feed(buffer, last=True)])
    np.testing.assert_array_equal(both, front_end.compute(VOICE[:2000]))
    with pytest.raises(UsageError, match="last samples"):
        opened.feed(buffer, last=True)


def test_kernel_stays_inside_its_arrays(monkeypatch):
    """Between fences of NaN, a stray write is seen and a stray read poisons the result."""
    fences, margin = [], 4096

    def fenced(shape, dtype=np.float32):
        whole = np.full(np.prod(shape) + 2 * margin, np.nan, dtype)
        fences.extend([whole[:margin], whole[-margin:]])
        return whole[margin:-margin].reshape(shape)

    for seed in range(150):
        front_end = mix(seed, dither=seed % 2, subtract_mean=False)
        clip = fenced(seed * 53)
        clip[:] = VOICE[: len(clip)]
        expected = add_deltas(front_end.compute(clip.copy()), 2, 2)
        with monkeypatch.context() as patch:
            patch.setattr(stream.np, "empty", fenced)
            result = add_deltas(front_end.compute(clip), 2, 2)
        assert np.isfinite(result).all() and result.tobytes() == expected.tobytes()
    assert np.isnan(np.concatenate(fences)).all()


def test_threads_share_one_front_end():
    front_end, keys = Mfcc(), [str(n) for n in range(200)]
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda key: front_end.compute(VOICE, key), keys))
    for key, result in zip(keys, results, strict=True):
        np.testing.assert_array_equal(result, front_end.compute(VOICE, key))


def test_a_used_front_end_pickles_without_its_tables():
    front_end = Fbank(num_mel_bins=80)
    expected, pickled = front_end.compute(VOICE), pickle.dumps(front_end)
    assert b"numpy" not in pickled and pickle.loads(pickled) == front_end
    np.testing.assert_array_equal(pickle.loads(pickled).compute(VOICE), expected)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names the features of x86")
@pytest.mark.parametrize(("features", "lanes"), [("", 8), ("+avx512f,-avx512f", 16)])
def test_other_cpus(features, lanes, tmp_path):
    """Plain SSE2, with both vector widths: naming AVX-512 widens them, even if it is then off."""
    script = """
import numpy as np
from asrbatch.features import simd
from tests.features import test_kernel
for seed in range(30):
    test_kernel.test_option_mix_against_float64(seed)
test_kernel.test_kernel_stays_inside_its_arrays(test_kernel.pytest.MonkeyPatch())
np.save(PATH, test_kernel.Mfcc(dither=300).compute(test_kernel.VOICE, "a"))
print(simd.LANES)
""".replace("PATH", repr(str(tmp_path / "out.npy")))
    cpu = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    environment = os.environ | cpu | {"NUMBA_CACHE_DIR": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, env=environment)
    assert int(printed) == lanes
    expected = Mfcc(dither=300).compute(VOICE, "a")
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), expected, rtol=0, atol=2e-3)


def _unaligned(clip):
    return np.frombuffer(b"\0" + clip.tobytes(), clip.dtype, offset=1)


@pytest.mark.parametrize(
    "disguise",
    [
        *(lambda x, kind=kind: x.astype(kind) for kind in ("f4", "f8", ">i2", ">f4", "i4", "i8")),
        lambda x: x.tolist(),
        lambda x: np.stack([x, -x], axis=1)[:, 0],
        lambda x: x[::-1].copy()[::-1],
        _unaligned,
        lambda x: _unaligned(x.astype("f4")),
        lambda x: memoryview(x),
    ],
)
def test_the_same_samples_in_any_form(disguise):
    clip = VOICE[:3000]
    np.testing.assert_array_equal(Mfcc().compute(disguise(clip)), Mfcc().compute(clip))


@pytest.mark.parametrize("samples", [[], np.zeros(0, "i2"), np.zeros(0, "i8"), np.zeros(79)])
@pytest.mark.parametrize("snip_edges", [True, False])
def test_too_short_for_a_frame(samples, snip_edges):
    features = Mfcc(snip_edges=snip_edges, subtract_mean=True).compute(samples)
    assert features.shape == (0, 13) and features.dtype == np.float32
    assert add_deltas(features, 2, 2).shape == (0, 39)


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        (np.zeros((1000, 2), "i2"), "pick a channel"),
        ("speech.wav", "read the audio first"),
        (None, "1-D"),
        (b"\0" * 1000, "1-D"),
        ([[1, 2], [3]], "1-D"),
        (["a"] * 500, "int16"),
        (np.zeros(1000, "u1"), "not uint8"),
        (np.zeros(1000, complex), "not complex"),
        (np.zeros(1000, bool), "not bool"),
        (np.full(1000, 2**20), "exceed the int16 scale"),
        *((np.r_[VOICE, bad, VOICE], "finite") for bad in (np.nan, np.inf, -1e30, 1e300)),
    ],
)
@pytest.mark.parametrize("front_end", [Mfcc(), Fbank(dither=0, remove_dc_offset=False)])
def test_wrong_samples(front_end, samples, cause):
    with pytest.raises(UsageError, match=cause):
        front_end.compute(samples)
