"""From S3 to S3, on a server that crashes midway."""

import os
import time

import pytest

import asrbatch
from asrbatch import files
from asrbatch.errors import AsrbatchError
from tests.cluster.common import GatedCorpus, background_run
from tests.pipeline.common import assert_same_data, run
from tests.servers import dask_cluster
from tests.support import DEMO_CORPUS


def test_a_worker_without_credentials_is_named(s3_server, tmp_path):
    bare = {name: value for name, value in os.environ.items() if "ACCESS_KEY" not in name}
    with dask_cluster(tmp_path / "dask", workers=0) as cluster:
        cluster.add_worker("--no-nanny", "--name", "keyless", env=bare | {"HOME": str(tmp_path)})
        with pytest.raises(AsrbatchError, match="worker keyless .* cannot use s3://.*credentials"):
            run(DEMO_CORPUS, s3_server.folder(), scheduler=cluster.address)


def test_the_server_restarts_midway(s3_server, clean, tmp_path):
    audio, out = s3_server.folder(), s3_server.folder()
    names = files.walk(str(DEMO_CORPUS))
    files.write_all(audio, {name: (DEMO_CORPUS / name).read_bytes() for name in names})
    # With the gate first, the outage meets the reading of audio as well as the writing.
    gated = GatedCorpus(tmp_path / "corpus", audio, position=0)
    with background_run(tmp_path, gated.path, out, "--workers", 1) as job:
        try:
            gated.arrival(1, job)
            s3_server.stop()
        finally:
            gated.open()
        time.sleep(2)
        s3_server.start()
        told = job.finish()
    assert_same_data(asrbatch.open(out), clean)
    assert asrbatch.verify(out) == []
    everything = told.encode() + b"".join(files.read(f"{out}/{name}") for name in files.walk(out))
    assert s3_server.SECRET.encode() not in everything and s3_server.KEY.encode() not in everything
