"""A dataset reads audio with the storage options of the call that gave it."""

import pickle

import numpy as np

import asrbatch
from asrbatch.files.storage_options import options_for
from tests.pipeline.common import run
from tests.storage.conftest import SECRET
from tests.storage.test_clouds import upload


def test_audio_is_reached_after_the_call_has_returned(start_store, tmp_path):
    upload(server := start_store("s3"))
    given = {"storage_options": server.options}
    made = run("s3://speech/corpus", tmp_path / "out", **given)
    id, url = (made.utterances[name][0].as_py() for name in ("id", "audio"))
    for data in (made, asrbatch.open(tmp_path / "out", **given)):
        assert np.array_equal(data.extract(data.audio[id], 16000, id=id), data[id])
        assert np.array_equal(data.extract(url, id=id), data[id])
        assert SECRET.encode() not in pickle.dumps(data)
    assert data.plot(id).notes == [] and options_for(url) == {}
