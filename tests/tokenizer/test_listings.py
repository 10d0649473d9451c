"""Files that hold more than transcripts are no text to train on."""

import pytest

import asrbatch
from tests.corpus.helpers import make, write
from tests.support import DEMO_CORPUS


@pytest.mark.parametrize(
    "name, advice",
    [
        ("data/text", "drop the ids"),
        ("data", "drop the ids"),
        ("1-2.trans.txt", "drop the ids"),
        ("train.JSONL.gz", "transcripts alone"),
        ("train.tsv", "transcripts alone"),
    ],
)
def test_ids_and_fields_never_become_tokens(tmp_path, name, advice):
    make(tmp_path / "data", text="utt1 some words\n", wav_scp="utt1 a.wav\n")
    if not name.startswith("data"):
        write(tmp_path / name, "utt1\tsome words\n")
    with pytest.raises(asrbatch.UsageError, match=advice):
        asrbatch.train_tokenizer(tmp_path / name, tmp_path / "bpe")
    assert not (tmp_path / "bpe").exists()


def test_a_corpus_is_refused_and_a_lone_file_named_text_is_not(tmp_path):
    with pytest.raises(asrbatch.UsageError, match="asrbatch run"):
        asrbatch.train_tokenizer(DEMO_CORPUS, tmp_path / "bpe")
    text = write(tmp_path / "text", "some words\n")
    assert "▁some" in asrbatch.train_tokenizer(text, tmp_path / "bpe").tokens
