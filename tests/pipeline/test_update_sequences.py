"""Random updates: each is refused with the OUT unchanged, or equals a fresh run with its ids."""

import os
import random
import shutil

import numpy as np
import pyarrow as pa
import pytest

import asrbatch
from tests.pipeline.common import assert_same_data, noise, run

CHOICES = {
    "speed": [None, "0.9,1"],
    "max_duration": [None, 0.35],
    "text_rule": [None, "upper"],
    "vocab_size": [None, 30],
    "dither": [None, None, 0],
}


class Corpus:
    """Few names, sizes and times, so that clashes and look-alikes are common."""

    def __init__(self, root, seed):
        self.root, self.random, self.options = root, random.Random(seed), {}
        for _ in range(8):
            self.add()

    def files(self):
        return sorted(self.root.rglob("*.wav"))

    def free_name(self):
        names = [self.root / f"w{a}" / f"{b:03d}.wav" for a in range(4) for b in range(12)]
        return self.random.choice([name for name in names if not name.exists()])

    def write(self, path):
        noise(path, self.random.choice([0.2, 0.3, 0.4]), self.random.randrange(10**6))
        os.utime(path, (1e9, 1e9))
        path.with_suffix(".txt").write_text(" ".join(self.random.choices(["ab", "bc", "ca"], k=3)))

    def add(self):
        self.write(self.free_name())

    def replace(self):
        self.write(self.random.choice(self.files()))

    def remove(self):
        for path in self.random.sample(self.files(), self.random.randrange(len(self.files()) - 2)):
            path.unlink()
            path.with_suffix(".txt").unlink()

    def rename(self):
        old, new = self.random.choice(self.files()), self.free_name()
        new.parent.mkdir(exist_ok=True)
        for suffix in (".wav", ".txt"):
            old.with_suffix(suffix).rename(new.with_suffix(suffix))

    def swap(self):
        a, b = self.random.sample(self.files(), 2)
        a.rename(self.root / "spare"), b.rename(a), (self.root / "spare").rename(b)

    def move(self):
        self.root = shutil.copytree(self.root, self.root.with_name(self.root.name + "x"))

    def change_option(self):
        name = self.random.choice(sorted(CHOICES))
        self.options[name] = self.random.choice(CHOICES[name])

    def omit_option(self):
        self.options.pop(self.random.choice(sorted(CHOICES)), None)


def originals(data):
    return [row for row in data.utterances.to_pylist() if row["speed"] == 1]


@pytest.mark.parametrize("seed", range(int(os.environ.get("ASRBATCH_SEQUENCES", 4))))
def test_random_updates(tmp_path, seed):
    corpus, out = Corpus(tmp_path / "corpus", seed), tmp_path / "out"
    steps = ["add", "add", "replace", "remove", "rename", "swap", "move", "change_option"]
    before, accepted = run(corpus.root, out), 0
    for number in range(25):
        getattr(corpus, corpus.random.choice([*steps, "change_option", "omit_option"]))()
        answers = {"max_removed": "100%", "retrain_tokenizer": True, "overwrite": True}
        answers = {name: value for name, value in answers.items() if corpus.random.random() < 0.2}
        try:
            after = run(corpus.root, out, **corpus.options, **answers)
        except asrbatch.UsageError:
            assert asrbatch.open(out).generation.name == before.generation.name
            continue
        accepted += 1
        assert asrbatch.verify(out) == []
        ids = {
            row["audio"]: row["id"].removeprefix("sp0.9-") for row in after.utterances.to_pylist()
        }
        for row in originals(before):
            path = corpus.root.joinpath(*row["audio"].split("/")[-2:])
            assert ids.get(str(path), row["id"]) == row["id"]
        listed = [
            {
                "id": ids.get(str(p), str(p)),
                "audio": str(p),
                "text": p.with_suffix(".txt").read_text(),
            }
            for p in corpus.files()
        ]
        fresh = run(pa.Table.from_pylist(listed), tmp_path / f"fresh{number}", **corpus.options)
        assert_same_data(after, fresh, tokenizer=bool(answers.keys() - {"max_removed"}))
        np.testing.assert_allclose(after.training_feature_cmvn, fresh.training_feature_cmvn, 1e-12)
        same_options = all(
            one == other
            for one, other in [
                (before.recipe.tokenizer, after.recipe.tokenizer),
                (before.generation.manifest["text_rule"], after.generation.manifest["text_rule"]),
            ]
        )
        if same_options and not answers.keys() - {"max_removed"}:
            assert after.tokenizer.tokens == before.tokenizer.tokens
        before = after
    assert accepted
