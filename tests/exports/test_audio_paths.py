"""The audio that an export names is the audio that was heard."""

import shutil
import subprocess

import numpy as np
import pyarrow as pa
import pytest
import soundfile

import asrbatch
from tests.exports.common import read_list, write_audio
from tests.exports.test_kaldi import check_with_kaldi, recomputed
from tests.exports.test_presets import load_cuts
from tests.kaldi.common import assert_same_table
from tests.support import need_program

STEMS = [
    *("take1", "take[1]", "tak*", "take?", "take{1,2}", "take\\1", "a.pls?x", "a.m3u?x", "a%d"),
    *("a b", "a  b", "a   b", "a|b", "a;b", "$HOME", "`id`", "it's", '"q"', "a:12", "#a", "가 나"),
]


def run(paths, out, **options):
    ids = [f"u{number:02}" for number in range(len(paths))]
    table = pa.table({"id": ids, "audio": list(map(str, paths)), "text": ["HI"] * len(ids)})
    return asrbatch.run(table, out, dither=0, **options)


def assert_kaldi_hears_the_same(data, dest):
    asrbatch.export(data, "kaldi", dest)
    lines = (dest / "wav.scp").read_text("utf-8").splitlines()
    # What the scripts in Kaldi's utils/ do to a line.
    (dest / "wav.scp").write_text("".join(" ".join(x.split()) + "\n" for x in lines), "utf-8")
    assert_same_table(check_with_kaldi(data, dest), recomputed(dest), atol=0.1)


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".pcm", ".caf"])
def test_no_name_is_read_as_something_else(tmp_path, suffix):
    need_program("sox"), need_program("ffmpeg")
    stems = STEMS[::3] if suffix == ".caf" else STEMS  # ffmpeg is slow to start
    (folder := tmp_path / "in").mkdir()
    paths = [write_audio(folder / (x + suffix), 0.1 + n / 100) for n, x in enumerate(stems)]
    data = asrbatch.run(folder, tmp_path / "out", dither=0)
    assert len(data) == len(paths)
    assert_kaldi_hears_the_same(data, tmp_path / "data")


def test_the_bytes_tell_the_format(tmp_path):
    need_program("sox"), need_program("ffmpeg")
    names = {"a.wav": "wav.pcm", "b.flac": "flac.pcm", "c.caf": "caf.wav", "d.wav": "wav.flac"}
    paths = [shutil.move(write_audio(tmp_path / a, 0.3), tmp_path / b) for a, b in names.items()]
    assert_kaldi_hears_the_same(run(paths, tmp_path / "out"), tmp_path / "data")


def test_the_first_of_several_tracks(tmp_path):
    need_program("sox")
    first, second = write_audio(tmp_path / "1.wav", 0.3), write_audio(tmp_path / "2.wav", 0.5)
    options = "-v error -map 0 -map 1 -c flac -disposition:0 0 -disposition:1 default"
    inputs = ["-nostdin", "-i", first, "-i", second]
    subprocess.run(
        [need_program("ffmpeg"), *inputs, *options.split(), tmp_path / "a.mka"], check=True
    )
    assert_kaldi_hears_the_same(run([tmp_path / "a.mka"], tmp_path / "out"), tmp_path / "data")


def test_lhotse_passes_no_awkward_name_to_a_shell(tmp_path):
    samples = soundfile.read(write_audio(tmp_path / "a.wav", 0.5), dtype="int16")
    paths = [tmp_path / "take[1].sph", tmp_path / "it's a.SPH"]
    for path in paths:
        soundfile.write(path, *samples, format="NIST")
    for cut in load_cuts(run(paths, tmp_path / "out", preset="lhotse"), tmp_path / "cuts"):
        assert np.array_equal(cut.load_audio()[0] * 32768, samples[0])


def test_audio_that_is_gone_is_never_listed(tmp_path):
    paths = [write_audio(tmp_path / name, 0.5) for name in ("here.wav", "gone.wav")]
    data = run(paths, tmp_path / "out", preset="wenet")
    asrbatch.export(data, "kaldi", tmp_path / "data")
    assert list(read_list(tmp_path / "data/wav.scp").values()) == paths
    (tmp_path / "gone.wav").unlink()
    cause = f"1 audio file cannot be found, such as {paths[1]}"

    assert cause in "".join(asrbatch.export(data, "kaldi", tmp_path / "data").notes)
    assert not (tmp_path / "data/wav.scp").exists()
    check_with_kaldi(data, tmp_path / "data")

    with pytest.raises(asrbatch.AsrbatchError) as refusal:
        asrbatch.export(data, "wenet", tmp_path / "wenet")
    assert cause in str(refusal.value) and not (tmp_path / "wenet").exists()
    assert "data.list" in asrbatch.export(data.subset(["u00"]), "wenet", tmp_path / "wenet").files

    cuts = load_cuts(data, tmp_path / "cuts", any_front_end=True)
    assert {cut.id: cut.has_recording for cut in cuts} == {"u00": True, "u01": False}
