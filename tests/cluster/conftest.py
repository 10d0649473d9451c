import pytest

from tests.cluster.common import GatedCorpus
from tests.pipeline.common import run
from tests.servers import s3_server  # noqa: F401


@pytest.fixture
def gated(tmp_path):
    corpus = GatedCorpus(tmp_path / "corpus")
    yield corpus
    corpus.open()


@pytest.fixture(scope="session")
def clean(tmp_path_factory):
    """What an undisturbed local run makes of the gated corpus."""
    folder = tmp_path_factory.mktemp("clean")
    corpus = GatedCorpus(folder / "corpus")
    corpus.open()
    return run(corpus.path, folder / "out", allow_commands=True)
