"""OUTs that the first release writes here and now, where their audio still is."""

import os
import shutil
import subprocess
import sys

import pytest
import soundfile

import asrbatch
from asrbatch.pipeline import extraction
from tests.pipeline.common import assert_same_data, demo_copy, noise, parts, run
from tests.store.test_damage import swap
from tests.support import ROOT, need

FORMAT_1_RELEASE = "f6905e6"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """Runs Python code with that release."""
    folder = tmp_path_factory.mktemp("released")
    unpack = f"git archive {FORMAT_1_RELEASE} asrbatch | tar -x -C {folder}"
    done = subprocess.run(["bash", "-o", "pipefail", "-c", unpack], cwd=ROOT, capture_output=True)
    need(done.returncode == 0, "the repository's history")

    def call(code):
        environment = os.environ | {"PYTHONPATH": str(folder)}
        command = [sys.executable, "-c", f"import asrbatch; {code}"]
        return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)

    return call


def test_format_1_updates_without_computing_again(released, tmp_path, monkeypatch):
    corpus, out = demo_copy(tmp_path), tmp_path / "out"
    (corpus / "en1/1/en1-1.trans.txt").write_text("en1-1-0000 small letters")
    options = {"preset": "wenet", "reserved": "<pad>=3", "speed": "0.9,1"}
    assert not released(f"asrbatch.run({str(corpus)!r}, {str(out)!r}, **{options})").returncode
    old = asrbatch.open(out)
    with monkeypatch.context() as patch:
        patch.setattr(extraction, "decode_spans", None)
        for _ in range(2):
            assert_same_data(run(corpus, out, **options), old)
        (corpus / "ko1/1/ko1-1-0002.flac").unlink()
        assert parts(run(corpus, out, **options)) == parts(old)
    noise(corpus / "new.wav", 1)
    mixed = run(corpus, out, **options)
    assert parts(mixed) > parts(old) and asrbatch.verify(out) == []
    fresh = run(corpus, tmp_path / "fresh", **options | {"text_rule": "none"})
    assert_same_data(mixed, fresh, tokenizer=False)
    most = [f"{speaker}-1-000{n}" for speaker in ("en1", "en2", "ko2") for n in range(7)]
    run(corpus, out, **options, exclude=most)
    asrbatch.clean(out)
    monkeypatch.setattr(extraction, "decode_spans", None)
    merged = run(corpus, out, **options, exclude=most)
    assert not parts(merged) & parts(old) and len(merged) == 14 and asrbatch.verify(out) == []
    assert "upgrade asrbatch" in released(f"asrbatch.open({str(out)!r})").stderr


def test_verify_finds_shards_swapped_within_an_array_of_format_1(released, tmp_path):
    for number in range(4):
        noise(tmp_path / "corpus" / f"{number}.wav", 4, seed=number)
    small_shards = "import asrbatch.store.arrays as a; a._SHARD_BYTES = 1 << 14"
    made = f"asrbatch.run({str(tmp_path / 'corpus')!r}, {str(tmp_path / 'whole')!r})"
    assert not released(f"{small_shards}; {made}").returncode
    for array in ("features", "spliced"):
        out = shutil.copytree(tmp_path / "whole", tmp_path / array)
        assert asrbatch.verify(out) == []
        (folder,) = out.glob(f"features.zarr/parts/*/{array}/c")
        swap(folder / "0/0", folder / "3/0")
        assert asrbatch.verify(out)


def test_only_what_the_first_release_decoded_wrongly_is_computed_again(released, tmp_path):
    corpus, out = tmp_path / "corpus", tmp_path / "out"
    samples = noise(corpus / "plain.wav", 1)
    soundfile.write(corpus / "floats.wav", samples.astype("float32"), 16000, "FLOAT")
    soundfile.write(corpus / "narrow.opus", samples, 16000, "OPUS", format="OGG")
    soundfile.write(corpus / "lossy.mp3", samples, 16000)
    assert not released(f"asrbatch.run({str(corpus)!r}, {str(out)!r})").returncode
    (old,) = parts(asrbatch.open(out))
    rows = run(corpus, out, max_skipped=1).utterances.to_pylist()
    assert [row["id"] for row in rows if row["part"] == old] == ["lossy", "plain"]
