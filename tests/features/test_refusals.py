"""Uses of a front end that would give other features than were meant."""

import numpy as np
import pytest
import soundfile

import asrbatch
from asrbatch import Mfcc, UsageError
from asrbatch.features.config import kind_named_by
from tests.support import DEMO_CORPUS

SAMPLES = soundfile.read(min(DEMO_CORPUS.rglob("*.flac")), dtype="float32")[0]


@pytest.mark.parametrize("name", ["pitch", "LogMel80", "fb_40", "fbank_not_mfcc"])
def test_a_conf_file_for_another_front_end_does_not_give_mfcc(tmp_path, name):
    (conf := tmp_path / f"{name}.conf").write_text("--sample-frequency=16000\n")
    with pytest.raises(UsageError, match="add --features"):
        asrbatch.run(DEMO_CORPUS / "en1", tmp_path / "out", config=conf, workers=1)


def test_other_names_leave_the_default():
    assert kind_named_by("plp/special.conf") is None
    assert kind_named_by("conf/mfcc_pitch.conf") == "mfcc"


def test_a_stream_refuses_unscaled_floats_but_not_a_pause():
    stream = Mfcc().stream()
    stream.feed(SAMPLES, last=False)
    with pytest.raises(UsageError, match="between -1 and 1"):
        stream.feed(SAMPLES[:0], last=True)
    stream, pieces = Mfcc().stream(), [SAMPLES, SAMPLES * 32768, SAMPLES]
    fed = [stream.feed(piece, last=number == 2) for number, piece in enumerate(pieces)]
    assert np.array_equal(np.concatenate(fed), Mfcc().compute(np.concatenate(pieces)))


def test_a_stream_does_not_pretend_to_subtract_the_mean():
    with pytest.raises(UsageError, match="mean"):
        Mfcc(subtract_mean=True).stream()


def test_a_run_keeps_a_nearly_silent_recording(tmp_path):
    soundfile.write(tmp_path / "a.wav", SAMPLES / 32768, 16000, "FLOAT")
    assert list(asrbatch.run(tmp_path / "a.wav", tmp_path / "out", workers=1)) == ["a"]
