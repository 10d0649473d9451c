"""--scheduler over TLS, with three workers on hosts of their own."""

import os
import sys
from contextlib import ExitStack

import asrbatch
from tests.cluster.common import Host, background_run, write_key
from tests.pipeline.common import assert_same_data, workers_of
from tests.servers import running, wait_until
from tests.support import DEMO_CORPUS

HUB = "10.77.0.100"
SCHEDULER = f"tls://{HUB}:8786"


def test_a_host_is_cut_off_and_strangers_are_refused(gated, clean, tmp_path):
    tls, dask = write_key(tmp_path / "key.pem"), [sys.executable, "-m", "dask"]
    quiet = ["--protocol", "tls", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", *tls]
    log = tmp_path / "scheduler.log"
    with ExitStack() as stack:
        hub = Host(stack)
        hub.run(f"ip link add switch type bridge; ip address add {HUB}/24 dev switch")
        hub.run("ip link set switch up")
        # The default of 30 s would only make the test longer.
        impatient = {**os.environ, "DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "12s"}
        command = [*hub.wrapper, *dask, "scheduler", "--host", HUB, "--port", 8786, *quiet]
        stack.enter_context(running(command, log, env=impatient))
        for number in (1, 2, 3):
            host, address = Host(stack), f"10.77.0.{number}"
            hub.run(f"ip link add cable{number} type veth peer name eth0 netns {host.pid}")
            hub.run(f"ip link set cable{number} master switch up")
            host.run(f"ip address add {address}/24 dev eth0; ip link set eth0 up")
            command = [*host.wrapper, *dask, "worker", SCHEDULER, "--host", address, *quiet]
            command += ["--nthreads", 1, "--no-nanny", "--local-directory", tmp_path]
            environment = {**os.environ, "TEST_HOST": str(number)}
            stack.enter_context(running(command, tmp_path / f"{number}.log", env=environment))
        wait_until(lambda: log.read_text().count("Register worker") == 3, "the workers")

        def client(corpus, out, *options):
            arguments = [corpus, tmp_path / out, "--scheduler", *options]
            return stack.enter_context(background_run(tmp_path, *arguments, wrapper=hub.wrapper))

        job = client(gated.path, "out", SCHEDULER, *tls)
        _, victim = gated.arrival(1, job)
        hub.run(f"ip link set cable{victim} down")

        # It trusts the scheduler, as anyone may, but its own key is another.
        other_key = [*tls[:2], *write_key(tmp_path / "other.pem")[2:]]
        strangers = {
            "handshake": client(DEMO_CORPUS, "a", SCHEDULER, *other_key),
            "if it uses TLS": client(DEMO_CORPUS, "b", f"tcp://{HUB}:8786"),
        }
        assert gated.arrival(2, job)[1] != victim
        gated.open()
        job.finish()
        for cause, stranger in strangers.items():
            assert cause in stranger.finish(1)
        assert log.read_text().count("Receive client connection") == 1
    data = asrbatch.open(tmp_path / "out")
    assert_same_data(data, clean)
    assert len(workers_of(data)) > 1
