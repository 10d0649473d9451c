"""An OUT of each store format, as that format's first release wrote it. Never regenerate one.

format-1 is four utterances of the demo corpus and one bad file, in two parts, made with
`--dither=0 --vocab-size 70`. format-2 is three utterances in a part that held four.
"""

import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest

import asrbatch
from tests.support import DEMO_CORPUS


@pytest.fixture
def out(tmp_path):
    return shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "out")


def checksum(view):
    return zlib.crc32(b"".join(rows.tobytes() for rows in view.values()))


def test_format_1_opens_whole(out):
    data = asrbatch.open(out)
    assert asrbatch.verify(data) == []
    assert list(data) == ["en1-1-0000", "en1-1-0001", "ko1-1-0000", "ko1-1-0001"]
    assert data.lengths.tolist() == [199, 166, 250, 195]
    assert (checksum(data), checksum(data.spliced)) == (1268107645, 432671748)
    assert data.recipe.front_end == asrbatch.Mfcc(dither=0)
    assert list(data.skipped) == ["junk"]
    assert (data.cmvn[0, -1], data.speaker_cmvn["ko1"][0, -1]) == (810, 445)
    normalized = data.normalized.to_dask().compute()
    np.testing.assert_allclose(normalized.mean(axis=0), 0, atol=1e-4)
    np.testing.assert_allclose(normalized.std(axis=0), 1, atol=1e-4)
    tokens = list(data.token_ids["ko1-1-0001"])
    assert tokens == [63, 24, 32, 61, 28, 62, 25, 31]
    assert data.tokenizer.decode(tokens) == "창문을 열어 주세요"


def test_format_1_serves_as_a_training_set_and_takes_an_update(out, tmp_path):
    old = asrbatch.open(out)
    dev = asrbatch.run(DEMO_CORPUS / "en1", tmp_path / "dev", like=out)
    np.testing.assert_allclose(
        dev.normalized["en1-1-0000"], old.normalized["en1-1-0000"], atol=1e-3
    )
    updated = asrbatch.run(DEMO_CORPUS, out, dither=0, vocab_size=70, tokenizer=out / "tokenizer")
    assert (len(updated), updated.tokenizer.tokens) == (28, old.tokenizer.tokens)
    assert checksum(old) == 1268107645


def test_format_1_exports(out, tmp_path):
    notes = asrbatch.export(out, "kaldi", tmp_path / "data").notes
    assert "4 audio files cannot be found" in "".join(notes)  # the fixture was made elsewhere
    again = asrbatch.run(tmp_path / "data/feats.scp", tmp_path / "again")
    assert checksum(again) == 1268107645


def test_format_2_opens_whole_and_takes_an_update(tmp_path):
    out = shutil.copytree(Path(__file__).with_name("format-2"), tmp_path / "out")
    data = asrbatch.open(out)
    assert asrbatch.verify(data) == []
    assert (list(data), data.cmvn[0, -1]) == (["en1-1-0000", "en1-1-0002", "ko1-1-0001"], 575)
    assert (checksum(data), checksum(data.spliced)) == (2250163731, 3833736094)
    assert data.token_ids["ko1-1-0001"] == [59, 20, 25, 57, 22, 58, 21, 24]
    # The same bytes at other paths, so only the digests can show that nothing is new.
    moved = [next(DEMO_CORPUS.rglob(f"{id}.flac")) for id in data]
    updated = asrbatch.run(moved, out, dither=0, splice=1, vocab_size=60)
    assert updated.generation.parts == data.generation.parts
