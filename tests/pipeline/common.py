"""Small corpora, and ways to compare two OUTs."""

import shutil
import time

import numpy as np
import soundfile

import asrbatch
from asrbatch.store.records import read_record
from tests.support import DEMO_CORPUS


def run(corpus, out, **options):
    return asrbatch.run(corpus, out, quiet=True, **options)


def demo_copy(folder):
    return shutil.copytree(DEMO_CORPUS, folder / "corpus")


def noise(path, seconds, seed=0, rate=16000):
    samples = np.random.default_rng(seed).integers(-3000, 3000, round(seconds * rate), np.int16)
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate)
    return samples


def long_corpus(folder, count=120, seconds=30):
    """An hour under `count` names. Dither, which follows the id, makes every utterance differ."""
    noise(folder / ".source.wav", seconds)
    for number in range(count):
        (folder / f"u{number:03d}.wav").symlink_to(".source.wav")
        (folder / f"u{number:03d}.txt").write_text(f"clip number {number} of {number * 7}")
    return folder


def kaldi_dir(folder, entries):
    folder.mkdir(exist_ok=True)
    (folder / "wav.scp").write_text("".join(f"{id} {entry}\n" for id, entry in entries.items()))
    return folder


def assert_same_data(found, expected, tokenizer=True):
    columns = ["id", "speaker", "text", "frames", "seconds"]
    assert found.utterances.select(columns) == expected.utterances.select(columns)
    for id in expected:
        assert np.array_equal(found[id], expected[id]), id
        assert np.array_equal(found.spliced[id], expected.spliced[id]), id
    np.testing.assert_allclose(found.cmvn, expected.cmvn, rtol=1e-12)
    if tokenizer:
        assert found.generation.tokenizer_files() == expected.generation.tokenizer_files()
    assert found.skipped == expected.skipped


def parts(data):
    return set(data.generation.parts)


def workers_of(data):
    return {read_record(data.generation.out, part).worker for part in parts(data)}


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)


def gated_corpus(folder):
    """The demo corpus, whose last utterance arrives only once the file `gate` exists."""
    *paths, last = sorted(DEMO_CORPUS.rglob("*.flac"))
    wait = "while [ ! -e gat[e] ] && [ -e wav.sc[p] ]; do sleep 0.05; done"
    command = f"cd {folder}/corpus/ && : > reached && {wait} && cat {last} |"
    corpus = kaldi_dir(folder / "corpus", {path.stem: path for path in paths} | {"zz": command})
    return corpus, corpus / "reached", corpus / "gate"
