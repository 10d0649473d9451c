import os

import pytest

from asrbatch.pipeline import partition, sources
from tests.pipeline.common import demo_copy


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    monkeypatch.setattr(partition, "SMALLEST_PART_S", 15)
    return demo_copy(tmp_path)


@pytest.fixture
def decoded(monkeypatch):
    """The stems of the files that runs in this process have decoded."""
    stems, read_spans = [], sources.read_spans

    def note(location, *arguments, **options):
        stems.append(os.path.basename(location).partition(".")[0])
        return read_spans(location, *arguments, **options)

    monkeypatch.setattr(sources, "read_spans", note)
    return stems
