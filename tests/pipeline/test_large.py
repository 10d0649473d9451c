"""What only a large corpus meets, with the limits lowered: spilling, and stamping on workers."""

import asrbatch
from asrbatch.corpus import batching, spill
from asrbatch.pipeline import stamps, utterances


def test_a_large_corpus_gives_and_keeps_what_a_small_one_does(corpus, tmp_path, monkeypatch):
    options = {"speed": "0.9,1", "tokenizer": None, "quiet": True}
    small = asrbatch.run(corpus, tmp_path / "small", **options)
    monkeypatch.setattr(spill, "LARGE_BYTES", 50)
    monkeypatch.setattr(spill, "FEW_ROWS", 0)
    monkeypatch.setattr(batching, "BATCH_ROWS", 5)
    monkeypatch.setattr(utterances, "_NEARBY_ROWS", 2)
    large = asrbatch.run(corpus, tmp_path / "large", **options)
    assert large.utterances.drop_columns("part") == small.utterances.drop_columns("part")

    monkeypatch.setattr(stamps, "FILES_WORTH_WORKERS", 1)
    monkeypatch.setattr(stamps, "_FILES_PER_TASK", 7)
    again = asrbatch.run(corpus, tmp_path / "large", **options)
    assert again.generation.name == large.generation.name

    gone = large.utterances["audio"][0].as_py()
    (corpus / gone).unlink()
    fewer = asrbatch.run(corpus, tmp_path / "large", **options).utterances
    assert fewer.drop_columns("distance").to_pylist() == [
        row for row in large.utterances.drop_columns("distance").to_pylist() if row["audio"] != gone
    ]
