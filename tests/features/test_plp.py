"""PLP against compute-plp-feats."""

import pickle

import numpy as np
import pytest
import soundfile

from asrbatch.errors import UsageError
from asrbatch.features.plp import Plp
from tests.features.oracle import kaldi_features, voice
from tests.support import real_data


def real_speech(corpus, count=12):
    paths = sorted(real_data(f"speech/{corpus}").rglob("*.flac"))
    return [soundfile.read(path, dtype="int16")[0] for path in paths[:: len(paths) // count + 1]]


@pytest.mark.parametrize("corpus", ["LibriSpeech", "zeroth_korean"])
def test_speech_is_as_in_kaldi(corpus, tmp_path):
    plp, clips = Plp(dither=0), real_speech(corpus)
    clips.append(np.concatenate(clips)[: 30 * 16000])
    theirs = np.concatenate(kaldi_features(plp, clips, tmp_path))
    errors = abs(np.concatenate([plp.compute(clip) for clip in clips]) - theirs)
    assert errors.max() < 5e-3 and np.quantile(errors, 0.999) < 5e-4


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_energy": False, "htk_compat": True, "cepstral_scale": 10},
        {"htk_compat": True, "raw_energy": False, "energy_floor": 1e7, "snip_edges": False},
        {"lpc_order": 20, "num_ceps": 18, "num_mel_bins": 40, "cepstral_lifter": 0},
        {"lpc_order": 1, "num_ceps": 1, "num_mel_bins": 3, "use_energy": False},
        {"sample_frequency": 8000, "vtln_warp": 0.9, "compress_factor": 0.2, "num_ceps": 9},
        {"subtract_mean": True, "window_type": "hamming", "high_freq": -400},
    ],
    ids=str,
)
def test_options_and_short_lengths_are_as_in_kaldi(options, tmp_path):
    plp = Plp(dither=0, **options)
    clips = [voice(count, count) for count in (400, 559, 560, 1700, 8000)]
    clips.append(np.random.default_rng(0).integers(-1, 2, 2000).astype(np.int16))
    for clip, theirs in zip(clips, kaldi_features(plp, clips, tmp_path), strict=True):
        np.testing.assert_allclose(plp.compute(clip), theirs, atol=1e-3 * plp.cepstral_scale)


def test_digital_silence_has_a_flat_spectrum():
    features = Plp(dither=0).compute(np.zeros(1000, np.int16))
    np.testing.assert_allclose(features, [[np.log(2.0**-23)] + [0] * 12] * 4, atol=1e-5)


def test_pieces_and_copies_give_the_same_bits():
    plp, samples = Plp(), voice(9000)
    whole, stream = plp.compute(samples, "a"), pickle.loads(pickle.dumps(plp)).stream("a")
    pieces = np.split(samples, [0, 1, 399, 2500, 9000])
    fed = [stream.feed(piece, last=piece is pieces[-1]) for piece in pieces]
    np.testing.assert_array_equal(np.concatenate(fed), whole)
    assert plp.compute(samples[:399]).shape == (0, 13)


@pytest.mark.parametrize(
    "name, value",
    [("num_ceps", 14), ("lpc_order", 24), ("compress_factor", 0), ("cepstral_lifter", 2.5)],
)
def test_impossible_options_are_refused(name, value):
    with pytest.raises(UsageError, match=name.replace("_", ".")):
        Plp(**{name: value})
