"""A user's own extractor and audio source, with no change to the package."""

import io
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
import soundfile

import asrbatch
from asrbatch import AudioSource, BadAudio, Extractor
from tests.pipeline.common import assert_same_data, noise, parts, run
from tests.support import DEMO_CORPUS, cli

NOTEBOOK = """
import os, sys
import asrbatch, numpy as np

class Loudness(asrbatch.Extractor):
    sample_rate, dim, frame_seconds = 8000, 2, 0.02

    def setup(self):
        import pandas
        self.pandas = pandas
        with open("set-up", "a") as log:
            print(os.getpid(), file=log)

    def compute(self, samples, key=""):
        frames = self.pandas.DataFrame(samples[: len(samples) // 160 * 160].reshape(-1, 160))
        return np.stack([frames.std(axis=1), frames.max(axis=1)], axis=1)

from asrbatch.pipeline import partition
partition.SMALLEST_PART_S = 5
asrbatch.run(sys.argv[1], "out", features=Loudness(), splice=1, workers=2)
"""


def test_a_class_from_a_notebook_runs_on_workers_and_its_out_opens_without_it(tmp_path):
    subprocess.run(
        [sys.executable, "-", DEMO_CORPUS], input=NOTEBOOK.encode(), cwd=tmp_path, check=True
    )
    data, set_up = asrbatch.open(tmp_path / "out"), (tmp_path / "set-up").read_text().split()
    assert len(set(set_up)) == len(set_up) <= 2 < len(parts(data))
    assert data["en1-1-0000"].shape == (100, 2) and data.normalized["en1-1-0000"].shape == (100, 6)
    assert data.recipe.frame_seconds == 0.02
    assert "Loudness, 2 values a frame" in cli("info", tmp_path / "out").stdout
    assert asrbatch.verify(data) == []
    assert data.plot("en1-1-0000").notes == []
    asrbatch.write_report(data)
    assert "no conf file" in "".join(asrbatch.export(data, "kaldi", tmp_path / "data").notes)
    with pytest.raises(asrbatch.UsageError, match="your own Loudness"):
        run(DEMO_CORPUS, tmp_path / "dev", like=data)


class Peaks(Extractor):
    sample_rate, dim, frame_seconds, max_seconds = 16000, 1, 0.01, 2

    def __init__(self, gain=1.0):
        self.gain = gain

    def compute(self, samples, key=""):
        if key == "refused":
            raise BadAudio("not speech")
        peaks = samples[: len(samples) // 160 * 160].reshape(-1, 160).max(axis=1, keepdims=True)
        return peaks * (np.nan if key == "nan" else self.gain)

    def normalizer(self, blocks):
        largest = max(block.max() for block in blocks)
        return lambda frames: frames - largest


def test_the_optional_steps_and_limits(tmp_path):
    corpus, out = tmp_path / "corpus", tmp_path / "out"
    for name, seconds in {"nan": 1, "refused": 1, "long": 3, "fine": 1}.items():
        samples = noise(corpus / f"{name}.wav", seconds)
    data = run(corpus, out, features=Peaks(), max_skipped=3)
    peaks = samples.reshape(-1, 160).max(axis=1, keepdims=True)
    assert np.array_equal(data["fine"], peaks - peaks.max())
    causes = {id: cause.partition(":")[0] for id, cause in data.skipped.items()}
    assert causes == {"nan": "invalid features", "refused": "not speech", "long": "too long"}
    assert run(corpus, out, features=Peaks(), max_skipped=3).generation.name == data.generation.name
    dev = run(corpus / "fine.wav", tmp_path / "dev", like=out, features=Peaks())
    assert np.array_equal(dev.normalized["fine"], data.normalized["fine"])

    edited = type("Peaks", (Peaks,), {"compute": lambda self, samples, key="": samples[:, None]})
    for other, difference in ((Peaks(2.0), "gain"), (edited(), "code")):
        with pytest.raises(asrbatch.UsageError, match=f"other options.*{difference}"):
            run(corpus, out, features=other)


class Doubled(asrbatch.Fbank):
    def compute(self, samples, key=""):
        return 2 * super().compute(samples, key)


def test_a_subclass_of_a_front_end_runs_its_own_code(tmp_path):
    options = {"num_mel_bins": 30, "subtract_mean": True}
    plain = run(DEMO_CORPUS / "en1", tmp_path / "plain", features=asrbatch.Fbank(**options))
    doubled = run(DEMO_CORPUS / "en1", tmp_path / "doubled", features=Doubled(**options))
    assert all(np.array_equal(doubled[id], 2 * plain[id]) for id in plain)


class Database(AudioSource):
    name = "db"

    def __init__(self, path):
        self.path = path

    def _ask(self, columns, location):
        with closing(sqlite3.connect(self.path)) as database:
            query = f"select {columns} from clips where name = ?"
            return database.execute(query, [location.removeprefix("db://")]).fetchone()

    def stamp(self, location):
        return self._ask("length(audio), revision", location)

    def read(self, address):
        return self._ask("audio", address.location)[0]


def test_an_audio_source(tmp_path):
    clips = {path.stem: path for path in sorted(DEMO_CORPUS.glob("en1/1/*.flac"))}
    database = sqlite3.connect(tmp_path / "clips.db", isolation_level=None)
    database.execute("create table clips (name, audio, revision)")
    rows = [(name, path.read_bytes()) for name, path in clips.items()]
    database.executemany("insert into clips values (?, ?, 1)", rows)
    table = {"id": list(clips), "audio": [f"db://{name}" for name in clips]}
    options = {"audio_sources": [Database(tmp_path / "clips.db")]}
    data = run(table, tmp_path / "out", **options)
    loose = {"id": list(clips), "audio": list(map(os.fspath, clips.values()))}
    assert_same_data(data, run(loose, tmp_path / "loose"))
    assert "your own audio source db" in "".join(data.plot("en1-1-0000").notes)

    database.execute("update clips set revision = 2")
    assert parts(run(table, tmp_path / "out", **options)) == parts(data)
    soundfile.write(wav := io.BytesIO(), np.ones(8000, np.int16), 16000, format="WAV")
    database.execute("update clips set audio = ? where name = 'en1-1-0000'", [wav.getvalue()])
    database.execute("delete from clips where name = 'en1-1-0001'")
    database.close()
    updated = run(table, tmp_path / "out", max_skipped=1, **options)
    assert (len(updated["en1-1-0000"]), list(updated.skipped)) == (48, ["en1-1-0001"])
