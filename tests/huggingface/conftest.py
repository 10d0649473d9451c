import pytest

from tests.pipeline.common import run
from tests.support import DEMO_CORPUS


@pytest.fixture(scope="session")
def loose(tmp_path_factory):
    return run(DEMO_CORPUS, tmp_path_factory.mktemp("loose") / "out")
