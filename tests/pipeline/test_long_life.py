"""An OUT that is updated for years: exclusions, and cleaning that merges parts."""

import re

import pyarrow as pa
import pytest

import asrbatch
from asrbatch.store import merge
from tests.pipeline.common import assert_same_data, noise, parts, run
from tests.support import cli


def size(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("options", [{"subsample": 3, "min_duration": 0.25}, {"splice": 0}])
def test_clean_merges_small_parts_without_decoding(tmp_path, decoded, options):
    corpus, out = tmp_path / "corpus", tmp_path / "out"
    for number in range(8):
        noise(corpus / f"{7 - number}.wav", 0.2 + number, seed=number)
        noise(corpus / f"{7 - number}b.wav", 0.5, seed=number)
        run(corpus, out, **options)
    for name in ("3", "5b"):
        (corpus / f"{name}.wav").unlink()
    reader, fresh = run(corpus, out, **options), run(corpus, tmp_path / "fresh", **options)
    decoded.clear()
    assert asrbatch.clean(out).parts == 7
    assert len(parts(asrbatch.open(out))) == 1 and asrbatch.verify(out) == []
    for data in (reader, asrbatch.open(out), run(corpus, out, **options)):
        assert_same_data(data, fresh)
        assert (data.utterance_cmvn["3b"] == fresh.utterance_cmvn["3b"]).all()
    assert decoded == []


def test_info_says_what_clean_frees_of_a_mostly_dead_part(tmp_path, monkeypatch):
    monkeypatch.setattr(merge, "SMALL_PART_S", 0)
    corpus, out = tmp_path / "corpus", tmp_path / "out"
    for number in range(10):
        noise(corpus / f"{number}.wav", 30, seed=number)
    run(corpus, out)
    assert "would free" not in cli("info", out).stdout
    run(corpus, out, exclude=list("0123456"))
    promised = float(re.search(r"would free about ([\d.]+) MB", cli("info", out).stdout)[1]) * 1e6
    before, freed = size(out), asrbatch.clean(out).bytes
    assert freed == pytest.approx(promised, rel=0.05) == pytest.approx(before - size(out), rel=0.05)
    assert len(asrbatch.open(out)) == 3 and asrbatch.verify(out) == []


@pytest.mark.parametrize(
    "text",
    ["{}\n{}\n", "\ufeffid\tsign\r\n{}\tsilent\r\n\r\n{}\tx\r\n", '"{}",a b\n{} the words\n'],
)
def test_excluded_ids_leave_with_their_copies_and_nothing_is_decoded(
    corpus, tmp_path, decoded, text
):
    gone, out = ["en1-1-0000", "ko2-1-0003"], tmp_path / "out"
    (tmp_path / "ids.txt").write_text(text.format(*gone))
    whole = run(corpus, out, speed="0.9,1")
    decoded.clear()
    data = run(corpus, out, speed="0.9,1", exclude=tmp_path / "ids.txt", max_removed=0)
    assert (data.summary["excluded"], data.summary["notes"]) == (4, [])
    with pytest.raises(asrbatch.UsageError, match="--exclude .*ids.txt"):
        run(corpus, out, speed="0.9,1")
    assert_same_data(run(corpus, out, speed="0.9,1", exclude="none"), whole)
    assert decoded == []
    for id in gone:
        next(corpus.rglob(f"{id}.flac")).unlink()
    assert_same_data(data, run(corpus, tmp_path / "fresh", speed="0.9,1"), tokenizer=False)


def test_ids_that_the_corpus_lacks(corpus, tmp_path):
    with pytest.raises(asrbatch.UsageError, match="none of the ids.*look like en1-1-0000"):
        run(corpus, tmp_path / "out", exclude=["en1-1-0000.flac"])
    data = run(corpus, tmp_path / "out", exclude=pa.table({"id": ["en1-1-0000", "other"]}))
    assert len(data) == 27 and "'other': 1" in data.summary["notes"][0]
