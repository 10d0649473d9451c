import pytest

from tests.servers import s3_server  # noqa: F401
from tests.tokenizer.support import TEXT


@pytest.fixture
def text_path(tmp_path):
    path = tmp_path / "text.txt"
    path.write_bytes(TEXT.encode())
    return path
