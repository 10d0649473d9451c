"""Whole runs on shards that the real libraries wrote."""

import io
import shutil
import subprocess

import numpy as np
import pytest
import soundfile

import asrbatch
from asrbatch.audio.replay import read_again
from asrbatch.store.records import recorded_parts
from tests.archives.common import serving, tar
from tests.pipeline.common import assert_same_data, parts, run, wait_for
from tests.servers import kill_tree
from tests.support import DEMO_CORPUS, command_line, need_module


@pytest.fixture(scope="module")
def loose(tmp_path_factory):
    return run(DEMO_CORPUS, tmp_path_factory.mktemp("loose"))


def clip(seed, seconds=0.3):
    samples = np.random.default_rng(seed).integers(-3000, 3000, int(seconds * 16000), np.int16)
    soundfile.write(file := io.BytesIO(), samples, 16000, format="wav")
    return file.getvalue()


def test_webdatasets_own_shards(loose, tmp_path):
    webdataset = need_module("webdataset")
    with webdataset.ShardWriter(str(tmp_path / "s-%03d.tar"), maxcount=9, verbose=0) as writer:
        for row in loose.utterances.to_pylist():
            with open(row["audio"], "rb") as audio:
                sample = {"flac": audio.read(), "json": {"speaker": row["speaker"]}}
            writer.write(sample | {"__key__": row["id"], "txt": row["text"]})
    assert_same_data(run(tmp_path / "s-*.tar", tmp_path / "out"), loose)


def test_lhotses_own_shar(loose, tmp_path):
    lhotse = need_module("lhotse")
    cuts = []
    for row in loose.utterances.to_pylist():
        cut = lhotse.Recording.from_file(row["audio"]).to_cut().with_id(row["id"])
        words = {"text": row["text"], "speaker": row["speaker"]}
        cut.supervisions = [lhotse.SupervisionSegment(cut.id, cut.id, 0, cut.duration, **words)]
        cuts.append(cut)
    (shar := tmp_path / "shar").mkdir()
    lhotse.CutSet(cuts).to_shar(shar, {"recording": "flac"}, shard_size=9)
    data = run(shar, tmp_path / "out")
    assert_same_data(data, loose)
    for pattern in ("cuts.*.jsonl.gz", "recording.*.tar"):
        assert parts(run(shar / pattern, tmp_path / "out")) == parts(data)
    (shar / "recording.000001.tar").unlink()
    with pytest.raises(asrbatch.AsrbatchError, match="recording.000001.tar"):
        run(shar, tmp_path / "out")


@pytest.mark.parametrize("kind", ["tar", "gztar", "zip"])
def test_a_download_gives_the_same_bits_and_can_be_heard_again(loose, tmp_path, kind):
    data = run(shutil.make_archive(tmp_path / "demo", kind, DEMO_CORPUS), tmp_path / "out")
    assert_same_data(data, loose)
    packed, plain = (
        np.concatenate([p.samples for p in read_again(each.utterances.to_pylist()[-1], 16000)])
        for each in (data, loose)
    )
    assert np.array_equal(packed, plain)


def test_only_a_new_shard_is_read_and_a_bad_member_names_its_shard(tmp_path):
    for n in range(3):
        members = {f"u{n}.wav": clip(n), f"u{n}.txt": "a b", f"v{n}.wav": clip(n), f"v{n}.txt": "c"}
        tar(tmp_path / f"{n}.tar", members | ({"w.wav": "no audio"} if n == 2 else {}))
    with serving(tmp_path) as (url, requests):
        run(f"{url}/{{0..1}}.tar", tmp_path / "out")
        requests.clear()
        run(f"{url}/{{0..1}}.tar", tmp_path / "out")
        assert not requests
        with pytest.warns(asrbatch.SkippedWarning):
            data = run(f"{url}/{{0..2}}.tar", tmp_path / "out")
    assert {path for path, _ in requests} == {"/2.tar"}
    assert len(data) == 6
    assert "2.tar" in data.skipped["w"]


def test_ids_stay_when_a_new_shard_has_the_same_keys(tmp_path):
    for n in range(2):
        tar(tmp_path / "in" / f"{n}.tar", {"k.wav": clip(n), "k.txt": "a b"})
        data = run(tmp_path / "in", tmp_path / "out", retrain_tokenizer=True)
    assert list(data) == ["1.tar/k", "k"]


def test_a_killed_run_over_fifty_shards_resumes_to_the_same_bits(tmp_path):
    audio, shards, out = clip(0, 30), tmp_path / "shards", tmp_path / "out"
    for n in range(50):  # dither, which follows the id, makes every utterance differ
        members = {
            f"u{n}-{k}.{f}": c for k in "ab" for f, c in [("wav", audio), ("txt", f"{n} {k}")]
        }
        tar(shards / f"{n:02d}.tar", members)
    job = subprocess.Popen(command_line("run", shards, out, "--workers=2", "--quiet"))
    try:
        wait_for(lambda: job.poll() is not None or recorded_parts(str(out)))
    finally:
        kill_tree(job)
    done = set(recorded_parts(str(out)))
    assert done and not (out / "current.json").exists()
    resumed = run(shards, out)
    assert done <= parts(resumed)
    assert_same_data(resumed, run(shards, tmp_path / "clean"))
