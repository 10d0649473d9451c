"""Where obstore and s3fs would differ, s3fs's reading holds."""

import pytest

from asrbatch import files, startup
from asrbatch.calls import one_call
from asrbatch.files import remote_listing

NAMES = [f"{n:02d}/a.wav" for n in range(25)]


@pytest.fixture
def in_the_command(monkeypatch):
    monkeypatch.setattr(startup, "is_own_process", lambda: True)
    monkeypatch.setattr(remote_listing, "_PAGE_KEYS", 10)


def test_a_folders_marker_is_no_file(start_store, in_the_command):
    server = start_store("s3")
    server.objects |= {f"c/{name}": b"x" for name in NAMES} | {"c/20/": b"", "c/empty.txt": b""}
    with one_call(server.options, []):
        assert sorted(files.walk("s3://speech/c")) == sorted([*NAMES, "empty.txt"])


def test_a_given_endpoint_outranks_the_environments(start_store, in_the_command, monkeypatch):
    given, other = start_store("s3"), start_store("s3")
    given.objects["x"], other.objects["x"] = b"given", b"other"
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", other.endpoint)
    with one_call(given.options, []):
        assert files.read("s3://speech/x") == b"given"
    assert len(given.requests) == 1 and not other.requests
