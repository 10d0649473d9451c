import base64
import os
from contextlib import ExitStack

import pytest

from asrbatch import startup
from tests.storage.stand_ins import S3, Azure, Gcs, StandIn
from tests.support import need_module

SECRET = base64.b64encode(b"dummy-secret-51d0e7").decode()


@pytest.fixture(params=["s3fs", "obstore"])
def s3_client(request, monkeypatch):
    """Which one sends plain requests: that of a user's process, or that of the command."""
    monkeypatch.setattr(startup, "is_own_process", lambda: request.param == "obstore")
    return request.param


@pytest.fixture
def start_store(monkeypatch, tmp_path):
    """Gives a function from a protocol to a new server, with the `options` that reach it."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")  # for a client without options
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "aws-credentials"))
    monkeypatch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")  # it would ask Google

    def start(protocol):
        need_module({"s3": "s3fs", "gs": "gcsfs", "az": "adlfs"}[protocol])
        server = stack.enter_context(StandIn({"s3": S3, "gs": Gcs, "az": Azure}[protocol]))
        account = f"AccountName=dummy;AccountKey={SECRET};BlobEndpoint={server.endpoint}/dummy"
        server.options = {
            "s3": {"endpoint_url": server.endpoint, "key": "dummy-key", "secret": SECRET},
            "gs": {"endpoint_url": server.endpoint, "token": "anon", "project": "dummy"},
            "az": {"connection_string": f"DefaultEndpointsProtocol=http;{account}"},
        }[protocol]
        return server

    with ExitStack() as stack:
        yield start
