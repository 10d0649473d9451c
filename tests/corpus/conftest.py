import pytest

from asrbatch.corpus import batching, spill
from asrbatch.files import text


@pytest.fixture(autouse=True)
def elsewhere(tmp_path_factory, monkeypatch):
    """Run in an empty folder, so that no relative path finds a file by chance."""
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))


@pytest.fixture(scope="module")
def small_blocks():
    """Put block and batch borders inside small files."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK_BYTES", 97)
        patch.setattr(text, "SMALL_FILE_BYTES", 41)
        patch.setattr(batching, "BATCH_ROWS", 3)
        patch.setattr(spill, "LARGE_BYTES", 60)
        patch.setattr(spill, "FEW_ROWS", 0)
        yield
