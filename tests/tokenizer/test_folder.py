"""Training into a folder that holds a tokenizer already."""

import os

import pytest

import asrbatch
from asrbatch import files
from asrbatch.errors import AsrbatchError, UsageError
from tests.tokenizer.support import folder_contents


def test_another_algorithm_leaves_no_stale_file_and_no_foreign_one_is_touched(text_path, tmp_path):
    folder = tmp_path / "t"
    asrbatch.train_tokenizer(text_path, folder)
    (folder / "notes.txt").write_text("mine")
    asrbatch.train_tokenizer(text_path, folder, algorithm="wordpiece")
    assert set(os.listdir(folder)) == {
        "info.json",
        "notes.txt",
        "tokenizer.json",
        "tokenizer_config.json",
        "tokens.txt",
    }
    for name in ("tokenizer.model", "tokens.txt", "info.json"):
        (folder / name).write_text("mine")
        before = folder_contents(folder)
        with pytest.raises(UsageError, match="did not write"):
            asrbatch.train_tokenizer(text_path, folder)
        assert folder_contents(folder) == before
        (folder / name).unlink()


@pytest.mark.parametrize("writes", range(6))
def test_an_interrupted_save_is_never_a_mix_and_can_be_repeated(writes, text_path, monkeypatch):
    folder, write, budget = text_path.with_name("t"), files.write, iter(range(writes))
    old = asrbatch.train_tokenizer(text_path, folder, vocab_size=100)

    def write_until_killed(*arguments, **settings):
        if next(budget, None) is None:
            raise KeyboardInterrupt
        write(*arguments, **settings)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(files, "write", write_until_killed)
        asrbatch.train_tokenizer(text_path, folder, vocab_size=200)
    if writes:
        with pytest.raises(AsrbatchError, match="incomplete"):
            asrbatch.open_tokenizer(folder)
    else:
        assert asrbatch.open_tokenizer(folder).files == old.files
    new = asrbatch.train_tokenizer(text_path, folder, algorithm="word")
    assert folder_contents(folder) == new.files
