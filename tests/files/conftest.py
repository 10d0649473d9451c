import os
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.pipeline.common import run
from tests.servers import LOOPBACK, s3_server  # noqa: F401
from tests.support import DEMO_CORPUS, need_module


@pytest.fixture
def s3(s3_server):  # noqa: F811
    return s3_server


@pytest.fixture(params=["disk", "memory", "s3"])
def folder(request, tmp_path):
    if request.param == "s3":
        return request.getfixturevalue("s3").folder()
    return str(tmp_path) if request.param == "disk" else f"memory://{os.urandom(4).hex()}"


@pytest.fixture
def short_retries(monkeypatch):
    monkeypatch.setattr("asrbatch.files.retry.RETRY_DELAYS_S", (0.01, 0.01, 0.01))


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return run(DEMO_CORPUS, tmp_path_factory.mktemp("clean"))


@pytest.fixture
def web(tmp_path):
    """Serves a copy of the demo corpus. `statuses` are sent, one a request, instead of files."""
    need_module("aiohttp")

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            server.requests += 1
            return (
                self.send_error(server.statuses.pop()) if server.statuses else super().send_head()
            )

        def log_message(self, *_):
            pass

    root = shutil.copytree(DEMO_CORPUS, tmp_path / "web")
    ThreadingHTTPServer.request_queue_size = 128
    with ThreadingHTTPServer((LOOPBACK, 0), partial(Handler, directory=root)) as server:
        server.root, server.statuses, server.requests = root, [], 0
        server.host = f"{LOOPBACK}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
