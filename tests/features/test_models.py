"""The models' presets, against transformers' extractors and through a run."""

import subprocess
import sys
from functools import cache

import numpy as np
import pytest
import soundfile

import asrbatch
from asrbatch.errors import BadAudio, UsageError
from asrbatch.features.options import FRONT_ENDS, W2vBert, Waveform, Whisper
from asrbatch.options import take
from asrbatch.presets import PRESETS
from asrbatch.report.stages import _agree
from tests.features.speech import CORPORA, clip_of, real_clips, unit
from tests.support import DEMO_CORPUS, need_module

LENGTHS = (560, 719, 720, 879, 880, 1000, 16000, 16001, 479_800, 479_961, 480_000)
CLIPS = {
    **{corpus: lambda corpus=corpus: real_clips(corpus) for corpus in CORPORA},
    "lengths": lambda: map(clip_of, LENGTHS),
}
on_all_clips = pytest.mark.parametrize("clips", CLIPS.values(), ids=CLIPS)


def front_end_of(preset, **options):
    values = PRESETS[preset] | options
    kind = FRONT_ENDS[values["features"]]
    return kind(**take(kind, values))


@cache
def oracle(model, bins=80):
    need_module("torch")
    return getattr(need_module("transformers"), f"{model}FeatureExtractor")(feature_size=bins)


def valid_rows(model, clip, bins=80):
    result = oracle(model, bins)(unit(clip), sampling_rate=16000, return_tensors="np")
    return result["input_features"][0][result["attention_mask"][0] > 0]


def assert_near(ours, theirs, most, nearly_all=None):
    assert ours.shape == theirs.shape
    errors = abs(ours - theirs)
    assert errors.max() < most
    assert np.quantile(errors, 0.999) < (nearly_all or most)


def check_whisper(clip, bins):
    whisper = Whisper(num_mel_bins=bins)
    frames = whisper.compute(clip)
    assert len(frames) == min(3000, -(-(len(clip) + 200) // 160))
    rest = ((0, whisper.padded_frames - len(frames)), (0, 0))
    padded = np.pad(frames, rest, constant_values=whisper.padding_value(frames))
    theirs = oracle("Whisper", bins)(unit(clip), sampling_rate=16000)["input_features"][0]
    assert_near(padded, theirs.T, 2e-4, 2e-5)


@on_all_clips
@pytest.mark.parametrize("bins", [80, 128])
def test_whisper_agrees_with_transformers(clips, bins):
    for clip in clips():
        check_whisper(clip, bins)


def test_whisper_on_silence_and_on_less_than_a_frame():
    for clip in [np.zeros(3000, np.int16), *map(clip_of, (1, 2, 120, 121, 200, 201, 400))]:
        check_whisper(clip, 80)


@on_all_clips
@pytest.mark.parametrize("bins", [80, 128])
def test_nemo_agrees_with_transformers(clips, bins):
    nemo = front_end_of("nemo", num_mel_bins=bins)
    for clip in clips():
        assert_near(nemo.compute(clip), valid_rows("Parakeet", clip, bins), 1e-3, 1e-4)


@on_all_clips
def test_w2v_bert_agrees_with_transformers(clips):
    for clip in clips():
        frames = W2vBert().compute(clip)
        pairs = frames[: len(frames) // 2 * 2].reshape(-1, 160)
        # Theirs is float64, and the Korean clips have nearly empty bands.
        assert_near(pairs, valid_rows("SeamlessM4T", clip), 5e-3, 2e-4)


def test_one_frame_or_silence_is_standardized_to_zeros():
    """The references divide by zero for one frame."""
    for front_end, length in ((front_end_of("nemo"), 160), (W2vBert(), 400)):
        assert np.array_equal(front_end.compute(clip_of(length)), np.zeros((1, 80)))
        assert not front_end.compute(np.zeros(16000, np.int16)).any()


def test_whisper_never_cuts_audio():
    with pytest.raises(BadAudio, match="30 s at most"):
        Whisper().compute(clip_of(480_001))
    with pytest.raises(UsageError, match="--sample-frequency=8000 is not the 16000 Hz"):
        Whisper(sample_frequency=8000)


def test_waveform_rounds_and_clips():
    frames = Waveform().compute(np.array([0.4, -1.6, 40000, -40000], np.float32))
    assert frames.dtype == np.float32
    assert (frames * 32768).tolist() == [[0], [-2], [32767], [-32768]]
    for wrong in ([0.5, -0.5], [3.0, np.nan]):
        with pytest.raises(UsageError, match="int16 scale"):
            Waveform().compute(np.array(wrong))


def test_the_options_load_no_numpy():
    script = "import sys, asrbatch.features.options as o; [k() for k in o.FRONT_ENDS.values()]"
    subprocess.run(
        [sys.executable, "-c", f"{script}; assert 'numpy' not in sys.modules"], check=True
    )


# Odd and even frame counts, alone and joined with neighbours; the last spans two blocks of rows.
RUN_LENGTHS = (450, 560, 720, 16000, 16160, 480_000, 480_001, 400 + 160 * 8192)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    for length in RUN_LENGTHS:
        soundfile.write(folder / f"{length}.wav", clip_of(length), 16000)
        (folder / f"{length}.txt").write_text("Hello, World")
    return folder


@pytest.mark.filterwarnings("ignore::asrbatch.SkippedWarning")
@pytest.mark.parametrize(
    ("preset", "skipped"),
    [("whisper", RUN_LENGTHS[-2:]), ("nemo", ()), ("w2v-bert", (450,)), ("espnet", ())],
)
def test_a_run_stores_what_the_model_takes(corpus, tmp_path, preset, skipped):
    data = asrbatch.run(corpus, tmp_path, preset=preset, max_skipped=len(skipped), quiet=True)
    assert set(map(int, data)) == set(RUN_LENGTHS) - set(skipped)
    assert (data.recipe.tokenizer is None) == (preset == "whisper")
    for id in data:
        frames = front_end_of(preset).compute(clip_of(int(id)))
        assert np.array_equal(data[id], frames)
        if preset == "w2v-bert":
            frames = frames[: len(frames) // 2 * 2].reshape(-1, 160)
        assert np.array_equal(data.spliced[id], frames)
    assert not asrbatch.verify(tmp_path)


def test_a_waveform_takes_two_bytes_a_sample(corpus, tmp_path):
    data = asrbatch.run(corpus, tmp_path, features="waveform", quiet=True)
    for length in RUN_LENGTHS:
        assert np.array_equal(data[str(length)], unit(clip_of(length))[:, None])
    stored = sum(path.stat().st_size for path in tmp_path.rglob("features/c/*/0"))
    assert 2 <= stored / sum(RUN_LENGTHS) < 2.1
    assert not asrbatch.verify(tmp_path)
    with pytest.raises(UsageError, match="waveform takes no --splice"):
        asrbatch.run(corpus, tmp_path / "spliced", features="waveform", splice=1)


def test_a_models_preset_refuses_other_features(corpus, tmp_path):
    with pytest.raises(UsageError, match="--preset whisper chooses the features"):
        asrbatch.run(corpus, tmp_path, preset="whisper", features="logmel")


@pytest.mark.parametrize("preset", ["whisper", "nemo"])
def test_a_picture_knows_its_audio_despite_a_step_over_the_utterance(tmp_path, preset):
    data = asrbatch.run(DEMO_CORPUS / "en1", tmp_path / "out", preset=preset, quiet=True)
    stored = data["en1-1-0000"]
    clip = soundfile.read(DEMO_CORPUS / "en1/1/en1-1-0000.flac", dtype="int16")[0]
    front_end = data.recipe.front_end
    same, other = (front_end.raw_stream("").feed(x, True) for x in (clip, clip[::-1]))
    assert _agree(same, stored, front_end)
    assert not _agree(other, stored, front_end)
