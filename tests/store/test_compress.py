"""--compress: the stated error, and that everything else describes what is stored."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import zarr

import asrbatch
from asrbatch.errors import UsageError
from asrbatch.features.splice import splice_view
from asrbatch.store.rounding import as_stored
from tests.support import DEMO_CORPUS, cli

SPEECH = sorted(DEMO_CORPUS.rglob("*.flac"))[:4]
QUICK = {"tokenizer": None, "quiet": True}
pytestmark = pytest.mark.filterwarnings("ignore:Numcodecs codecs", "ignore:1 of 7 utterances")


@pytest.fixture
def corpus(tmp_path):
    """Speech, silence, and a clip long enough to be written in several blocks."""
    folder = tmp_path / "corpus"
    folder.mkdir()
    clips = [soundfile.read(path, dtype="int16")[0] for path in SPEECH]
    more = [clips[0][8000:16000], np.zeros(9000, np.int16), np.resize(clips[1], 16000 * 45)]
    for number, samples in enumerate(clips + more):
        soundfile.write(folder / f"{number}.wav", samples, 16000)
    return folder


def in_plain_zarr(data, name="features"):
    first, count = ("offset", "frames")
    if name == "spliced":
        first, count = "spliced_offset", "spliced_frames"
    for row in data.utterances.to_pylist():
        path = f"{data.generation.out}/features.zarr/parts/{row['part']}/{name}"
        yield row["id"], zarr.open(path, mode="r")[row[first] : row[first] + row[count]]


def statistics(matrices):
    rows = np.concatenate(list(matrices), dtype=float)
    return [[*rows.sum(0), len(rows)], [*(rows**2).sum(0), 0]]


@pytest.mark.parametrize(
    ("options", "bound"),
    [
        ({"delta_order": 2, "subsample": 3}, 1 / 64),
        ({"num_mel_bins": 40, "num_ceps": 40, "dither": 0, "splice": 0}, 1 / 64),
        ({"preset": "lhotse"}, 1 / 64),
        ({"features": "spectrogram", "splice": 0}, 1 / 64),
        ({"features": "plp", "pitch": True}, 1 / 1024),
        ({"features": "logmel", "log_type": "db", "splice": 0}, 1 / 16),
        ({"preset": "whisper"}, 1 / 1024),
        ({"preset": "nemo"}, 1 / 256),
        ({"preset": "w2v-bert"}, 1 / 256),
    ],
    ids=str,
)
def test_values_are_within_the_bound_and_statistics_are_theirs(corpus, tmp_path, options, bound):
    plain = asrbatch.run(corpus, tmp_path / "plain", **options, **QUICK)
    small = asrbatch.run(corpus, tmp_path / "small", compress=True, **options, **QUICK)
    assert list(small) == list(plain)
    assert 0.9 * bound < max(abs(small[id] - plain[id]).max() for id in plain) <= bound
    recipe = small.recipe
    for id, rows in in_plain_zarr(small):
        assert rows.dtype == small[id].dtype == np.float32
        assert rows.tobytes() == small[id].tobytes() == as_stored(plain[id], recipe).tobytes()
        assert np.array_equal(small.utterance_cmvn[id], statistics([rows]))
    for id, rows in in_plain_zarr(small, "spliced") if recipe.stores_spliced else ():
        again = splice_view(small[id], *recipe.splice)[:: recipe.subsample][: len(rows)]
        assert np.array_equal(rows, again) and np.array_equal(rows, small.spliced[id])
    assert np.array_equal(small.cmvn, statistics(small.spliced.values()))
    assert not asrbatch.verify(tmp_path / "small")
    sizes = [
        sum(path.stat().st_size for path in (tmp_path / name).glob("*/parts/*/*/c/*/0"))
        for name in ("small", "plain")
    ]
    assert sizes[0] < 0.5 * sizes[1]


def test_plain_zarr_reads_a_waveform_as_floats(corpus, tmp_path):
    data = asrbatch.run(corpus, tmp_path / "out", features="waveform", **QUICK)
    for id, rows in in_plain_zarr(data):
        samples = soundfile.read(corpus / f"{id}.wav", dtype="float32", always_2d=True)[0]
        assert rows.dtype == np.float32 and np.array_equal(rows, samples)


@pytest.mark.parametrize(
    "options",
    [
        {"features": "fbank", "use_log_fbank": False},
        {"features": "spectrogram", "return_raw_fft": True},
        {"features": "logmel", "log_type": "none"},
        {"features": "waveform"},
    ],
    ids=str,
)
def test_features_on_no_logarithmic_scale_are_refused(corpus, tmp_path, options):
    with pytest.raises(UsageError, match=f"--compress needs .* {options['features']} features"):
        asrbatch.run(corpus, tmp_path / "out", compress=True, **options, **QUICK)
    assert not (tmp_path / "out").exists()


def test_imported_features_are_refused(corpus, tmp_path):
    asrbatch.export(asrbatch.run(corpus, tmp_path / "out", **QUICK), "kaldi", tmp_path / "data")
    with pytest.raises(UsageError, match=r"--compress needs .* imported features"):
        asrbatch.run(tmp_path / "data/feats.scp", tmp_path / "again", compress=True, **QUICK)


class Constant(asrbatch.Extractor):
    sample_rate, dim, frame_seconds = 16000, 2, 0.01

    def __init__(self, value, step):
        self.value, self._step = value, step

    @property
    def compression_step(self):
        return self._step

    def compute(self, samples, key=""):
        return np.full((5, 2), [0.3, self.value if key == "2" else 0])


def test_a_users_extractor_states_its_step_and_nothing_is_clipped(corpus, tmp_path):
    def run(name, *settings):
        options = {"features": Constant(*settings), "compress": True, "workers": 1}
        return asrbatch.run(corpus, tmp_path / name, **options, **QUICK)

    with pytest.raises(UsageError, match=r"Constant features .* compression_step"):
        run("none", 1, None)
    assert run("fits", -8192, 0.3)["2"][0].tolist() == [0.25, -8192]
    with pytest.raises(UsageError, match="within ±8192, and 2 has 8192 in column 1"):
        run("over", 8192, 0.3)


def test_an_out_remembers_it_through_updates_merging_and_like(corpus, tmp_path):
    out, waiting = tmp_path / "out", tmp_path / "waiting"
    whole = asrbatch.run(corpus, tmp_path / "whole", compress=True, **QUICK)
    waiting.mkdir()
    shutil.move(corpus / "0.wav", waiting)
    asrbatch.run(corpus, out, compress=True, **QUICK)
    like = asrbatch.run(waiting, tmp_path / "like", like=out, quiet=True)
    plain = asrbatch.run(waiting, tmp_path / "plain", **QUICK)
    both = asrbatch.open([tmp_path / "like", out])
    assert all(np.array_equal(both[id], whole[id]) for id in whole)
    assert like.recipe.compress
    with pytest.raises(UsageError, match=r"--compress=false \(not true\)"):
        asrbatch.open([out, plain.generation.out])
    with pytest.raises(UsageError, match=r"--compress=true \(not false\)"):
        asrbatch.run(waiting, tmp_path / "plain", compress=True, **QUICK)

    shutil.move(waiting / "0.wav", corpus)
    with pytest.raises(UsageError, match=r"--compress=false \(not true\)"):
        asrbatch.run(corpus, out, **QUICK)
    assert len(asrbatch.run(corpus, out, compress=True, **QUICK).generation.parts) > 1
    cli("clean", out)
    merged = asrbatch.open(out)
    assert len(merged.generation.parts) == 1 and not asrbatch.verify(out)
    assert all(np.array_equal(merged.spliced[id], whole.spliced[id]) for id in whole)
    assert np.array_equal(merged.cmvn, whole.cmvn)


def test_reading_leaves_the_start_method_to_the_user(corpus, tmp_path):
    asrbatch.run(corpus, tmp_path / "out", compress=True, **QUICK)
    script = (
        "import asrbatch, multiprocessing; asrbatch.open('out')['0'];"
        "multiprocessing.set_start_method('spawn')"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
