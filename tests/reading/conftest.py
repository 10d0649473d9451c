from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
import soundfile

import asrbatch
from asrbatch.pipeline import partition
from asrbatch.store import arrays
from tests.reading.common import copy_to, expected_views, transcribed_rows
from tests.servers import s3_server  # noqa: F401


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """Several parts of several small shards, stored out of the ids' order.

    It has an utterance that spans shards, one of a single frame, some without a speaker or a
    transcript, and one that is skipped.
    """
    folder, random = tmp_path_factory.mktemp("reading"), np.random.default_rng(0)
    rows = transcribed_rows()
    for id, speaker, seconds in [("long", "en1", 25), ("alone", None, 0.7), ("한", None, 0.03)]:
        samples = random.integers(-3000, 3000, round(seconds * 16000), np.int16)
        soundfile.write(folder / f"{id}.wav", samples, 16000)
        rows.append({"id": id, "audio": str(folder / f"{id}.wav"), "speaker": speaker})
    rows.append({"id": "lost", "audio": str(folder / "lost.wav")})
    with (
        mock.patch.object(arrays, "_SHARD_BYTES", 1 << 16),
        mock.patch.object(partition, "SMALLEST_PART_S", 60),
    ):
        options = {"speed": (0.9, 1), "max_skipped": 2, "quiet": True}
        data = asrbatch.run(pa.Table.from_pylist(rows), folder / "out", **options)
    assert len(data.generation.parts) > 2
    assert len(data["long"]) > 2 * data.generation.arrays["features"].shard_rows
    return data


@pytest.fixture(scope="session")
def expected(data):
    return expected_views(data)


@pytest.fixture(scope="session")
def remote(data, s3_server):  # noqa: F811
    return asrbatch.open(copy_to(data, s3_server.folder()))


@pytest.fixture(params=["disk", "s3"])
def anywhere(request):
    return request.getfixturevalue("data" if request.param == "disk" else "remote")


@pytest.fixture(scope="session")
def halves(tmp_path_factory):
    """One OUT, and two that share out its utterances, with interleaved ids."""
    folder, rows = tmp_path_factory.mktemp("halves"), transcribed_rows()

    def run(name, rows, **options):
        return asrbatch.run(pa.Table.from_pylist(rows), folder / name, quiet=True, **options)

    whole, shared = run("whole", rows), {"tokenizer": folder / "whole" / "tokenizer"}
    first = run("first", [row for n, row in enumerate(rows) if n % 4], **shared)
    second = run("second", rows[::4], **shared)
    return whole, first, second
