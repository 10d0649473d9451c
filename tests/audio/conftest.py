import pytest


@pytest.fixture(scope="session")
def save(tmp_path_factory):
    """Writes bytes to a file, over any earlier one of that name, and gives its path."""
    folder = tmp_path_factory.mktemp("audio")

    def write(data, name="clip.wav"):
        (folder / name).write_bytes(data)
        return folder / name

    return write
