"""`view.extract` gives the stored rows, bit for bit, and `data.audio` the samples behind them."""

import io
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
import soxr

import asrbatch
from asrbatch.presets import PRESETS
from tests.reading.common import VIEWS, every_view, transcribed_rows
from tests.store.test_released import released  # noqa: F401

ROWS = transcribed_rows()[::6]
SAMPLES = soundfile.read(ROWS[0]["audio"], dtype="int16")[0]


def run(rows, out, **options):
    return asrbatch.run(pa.Table.from_pylist(rows), out, quiet=True, tokenizer=None, **options)


def assert_extracts_what_is_stored(view, **keywords):
    for row in view.utterances.to_pylist():
        told = {name: row[name] for name in ("id", "speaker", "start", "end", "speed")}
        found = view.extract(row["audio"], **told, **keywords)
        assert found.dtype == np.float32 and found.flags.writeable
        assert np.array_equal(found, view[row["id"]]), row["id"]


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    """With a stereo recording at another rate, a segment, and no speaker for one."""
    path = tmp_path_factory.mktemp("serving") / "stereo.wav"
    fast = soxr.resample(SAMPLES, 16000, 44100)
    soundfile.write(path, np.stack([fast, fast // 3], axis=1), 44100)
    whole = [*ROWS, {"id": "stereo", "audio": str(path)}]
    return [row | {"start": 0.0, "end": -1.0} for row in whole] + [
        ROWS[0] | {"id": "cut", "start": 0.25, "end": 0.96}
    ]


@pytest.fixture(scope="module")
def plain(rows, tmp_path_factory):
    return run(rows, tmp_path_factory.mktemp("plain") / "out", cmvn="speaker")


@every_view
def test_every_view(data, name):
    assert_extracts_what_is_stored(VIEWS[name](data))


@pytest.mark.parametrize(
    "options",
    [{"preset": preset} for preset in PRESETS]
    + [
        {"features": "waveform", "cmvn": "utterance", "norm_vars": True},
        {"cmvn": "speaker", "delta_order": 2, "subsample": 3, "subtract_mean": True},
        {"compress": True, "cmvn": "speaker", "delta_order": 1},
        {"compress": True, "preset": "whisper"},
    ],
    ids=str,
)
def test_every_preset(rows, tmp_path, options):
    data = run(rows, tmp_path / "out", **options)
    for view in VIEWS.values():
        assert_extracts_what_is_stored(view(data))
    if data.recipe.front_end.padded_frames:
        assert_extracts_what_is_stored(data.padded)


def test_a_recording_of_several_blocks(tmp_path):
    soundfile.write(tmp_path / "long.flac", np.resize(SAMPLES, 8000 * 90), 8000)
    rows = [{"id": "long", "audio": str(tmp_path / "long.flac")}]
    data = run(rows, tmp_path / "out", cmvn="utterance", delta_order=1, subtract_mean=True)
    assert_extracts_what_is_stored(data.normalized)
    assert np.array_equal(data.extract(data.audio["long"], 16000, id="long"), data["long"])


def test_the_runs_channel_is_taken(rows, tmp_path):
    data = run(rows[-2:-1], tmp_path / "out", channel=1)
    assert_extracts_what_is_stored(data)
    assert np.array_equal(data.extract(data.audio["stereo"], 16000, id="stereo"), data["stereo"])


def test_audio_in_every_form(plain, rows):
    path = rows[-2]["audio"]
    floats, rate = soundfile.read(path)
    integers = soundfile.read(path, dtype="int16")[0]
    with open(path, "rb") as file:
        encoded = file.read()
    for audio in [
        (floats, rate),
        (floats.T.astype(np.float32), rate),
        (floats * 32768, float(rate)),
        (integers, rate),
        (integers.tolist(), rate),
        ((floats, rate),),
        ((rate, integers),),
        ({"array": floats, "sampling_rate": rate},),
        (encoded,),
    ]:
        found = plain.normalized.extract(*audio, id="stereo", speaker=None)
        assert np.array_equal(found, plain.normalized["stereo"])


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((SAMPLES,), {}, "need their rate"),
        ((SAMPLES, 16), {}, "16 Hz"),
        ((SAMPLES[:100], 16000), {}, "too short"),
        ((SAMPLES[:0], 16000), {}, "too short"),
        ((SAMPLES * np.nan, 16000), {}, "NaN"),
        ((SAMPLES / abs(SAMPLES).max() * 5, 16000), {}, "fits neither"),
        ((SAMPLES.astype(np.int32) << 16, 16000), {}, "exceed the int16"),
        ((None,), {}, "audio is a path"),
        (("absent.wav",), {}, "absent.wav: missing file"),
        ((SAMPLES, 16000), {"start": 99}, "past the end"),
        ((SAMPLES, 16000), {"speaker": "nobody"}, "has no 'nobody'"),
        ((SAMPLES, 16000), {}, "none is given"),
    ],
)
def test_refusals(plain, arguments, keywords, message):
    with pytest.raises(asrbatch.AsrbatchError, match=message):
        plain.normalized.extract(*arguments, **keywords)


def test_the_files_that_the_manual_names_are_enough(plain, tmp_path):
    out, shipped = plain.outs[0], tmp_path / "shipped"
    shutil.copytree(f"{out}/generations", shipped / "generations")
    shutil.copy(f"{out}/current.json", shipped)
    with pytest.raises(asrbatch.DamagedStore, match="A copy for serving needs"):
        asrbatch.open(shipped).normalized.extract(SAMPLES, 16000, speaker="en1")
    found = asrbatch.open(shipped).normalized.extract(SAMPLES, 16000, speaker=None)
    assert np.array_equal(found, plain.normalized.extract(SAMPLES, 16000, speaker=None))

    for part in plain.generation.parts:
        sums = f"features.zarr/parts/{part}/sums"
        shutil.copytree(f"{out}/{sums}", shipped / sums)
    id, speaker = ROWS[0]["id"], ROWS[0]["speaker"]
    found = asrbatch.open(shipped).normalized.extract(SAMPLES, 16000, id=id, speaker=speaker)
    assert np.array_equal(found, plain.normalized[id])


def test_several_outs_and_mixes(halves):
    _, first, second = halves
    assert_extracts_what_is_stored(asrbatch.open(first.outs + second.outs).by_speaker())
    assert_extracts_what_is_stored(asrbatch.mix([first.by_utterance(), second.by_utterance()]))
    with pytest.raises(asrbatch.UsageError, match="normalise differently"):
        asrbatch.mix([first.normalized, second.normalized]).extract(SAMPLES, 16000)


class Energy(asrbatch.Extractor):
    sample_rate, dim, frame_seconds = 8000, 1, 0.01
    is_light = True

    def __init__(self, floor=1.0):
        self.floor = floor

    def compute(self, samples, key=""):
        frames = samples[: len(samples) // 80 * 80].reshape(-1, 80)
        return np.log(self.floor + (frames**2).mean(axis=1, keepdims=True))


def test_a_users_own_extractor(tmp_path):
    run(ROWS, tmp_path / "out", features=Energy(), workers=1)
    view = asrbatch.open(tmp_path / "out").normalized
    assert_extracts_what_is_stored(view, features=Energy())
    with pytest.raises(asrbatch.UsageError, match="give an instance of it as features"):
        view.extract(SAMPLES, 16000)
    with pytest.raises(asrbatch.UsageError, match="another extractor"):
        view.extract(SAMPLES, 16000, features=Energy(floor=2.0))


def test_audio_is_what_the_extractor_saw(data, plain):
    for one in (data, plain):
        for id, samples in one.audio.items():
            assert np.array_equal(one.recipe.front_end.compute(samples, id), one[id])
    assert np.array_equal(plain.audio["cut"], SAMPLES[4000:15360])
    sound = plain.audio.play("cut", start=0.1, end=0.2)
    assert np.array_equal(
        soundfile.read(io.BytesIO(sound.wav), dtype="int16")[0], SAMPLES[5600:7200]
    )
    assert sound._repr_html_().startswith("<audio controls")


def test_changed_audio_is_refused_and_moved_audio_is_found(tmp_path):
    path, moved = tmp_path / "a.raw", tmp_path / "b.raw"
    path.write_bytes(SAMPLES.tobytes())
    data = run([{"id": "a", "audio": str(path)}], tmp_path / "out", pcm_rate=8000)
    assert np.array_equal(data.extract(path, id="a"), data["a"])
    before = data.audio["a"]
    path.rename(moved)
    with pytest.raises(asrbatch.BadAudio, match="missing file"):
        data.audio["a"]
    assert np.array_equal(data.audio.read("a", audio=moved), before)
    path.write_bytes(SAMPLES[::-1].tobytes())
    with pytest.raises(asrbatch.BadAudio, match="not the samples that the run read"):
        data.audio["a"]


@pytest.mark.parametrize("name", ["shard.parquet", "shard.tar", "shard.tar.gz"])
def test_audio_within_shards(tmp_path, name):
    paths = {row["id"]: row["audio"] for row in ROWS}
    if name.endswith("parquet"):
        cells = [{"bytes": np.fromfile(p, "u1").tobytes(), "path": p} for p in paths.values()]
        pq.write_table(pa.table({"id": list(paths), "audio": cells}), tmp_path / name, 2)
    else:
        with tarfile.open(tmp_path / name, "w:gz" if name.endswith("gz") else "w") as tar:
            for id, path in paths.items():
                tar.add(path, f"{id}.flac")
    data = asrbatch.run(tmp_path / name, tmp_path / "out", quiet=True)
    for id, path in paths.items():
        assert np.array_equal(data.audio[id], soundfile.read(path, dtype="int16")[0])


def test_format_1_audio_is_checked_by_its_features(released, tmp_path):  # noqa: F811
    path, out = tmp_path / "corpus" / "a.wav", tmp_path / "out"
    path.parent.mkdir()
    soundfile.write(path, SAMPLES, 16000)
    assert not released(f"asrbatch.run({str(path.parent)!r}, {str(out)!r})").returncode
    data = asrbatch.open(out)
    assert np.array_equal(data.audio["a"], SAMPLES)
    soundfile.write(path, SAMPLES[::-1], 16000)
    with pytest.raises(asrbatch.BadAudio, match="not the samples that the run read"):
        data.audio["a"]


def test_threads(plain):
    def extract(n):
        return plain.normalized.extract(SAMPLES[n:], 22050, speaker="en1")

    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(extract, range(12)))
    assert all(np.array_equal(rows, extract(n)) for n, rows in enumerate(found))
