import os

import pytest

from asrbatch.pipeline import extraction, partition
from tests.pipeline.common import demo_copy


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    monkeypatch.setattr(partition, "SMALLEST_PART_S", 15)
    return demo_copy(tmp_path)


@pytest.fixture
def decoded(monkeypatch):
    """The stems of the files that runs in this process have decoded."""
    stems, decode_spans = [], extraction.decode_spans

    def note(reader, name, *arguments):
        stems.append(os.path.basename(name).partition(".")[0])
        return decode_spans(reader, name, *arguments)

    monkeypatch.setattr(extraction, "decode_spans", note)
    return stems
