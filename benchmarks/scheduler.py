"""What a Dask scheduler spends on asrbatch's tasks, beside its cost for an empty task."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest import mock

import cloudpickle
import psutil
from distributed import Client
from distributed.protocol.pickle import dumps

from asrbatch import cmvn
from asrbatch.corpus.read import read_corpus
from asrbatch.execution import WorkerOptions, start_workers
from asrbatch.execution.reduce import tree_reduce
from asrbatch.pipeline.compute import note_result
from asrbatch.pipeline.job import make_job
from asrbatch.pipeline.partition import LARGEST_PART_S, describe
from asrbatch.pipeline.planning import make_plan
from asrbatch.pipeline.run_plan import RunPlan
from asrbatch.pipeline.task import compute_part
from benchmarks import inputs
from benchmarks.harness import Bench, Row
from tests.servers import dask_cluster

UTTERANCE_S = 12.0
TASKS = 1000


def _full_partition(bench: Bench) -> RunPlan:
    """The plan of one largest partition, as a large job has them. Its files are links to a few."""
    clips = sorted(inputs.corpus(Bench(bench.folder), 0.1, UTTERANCE_S).rglob("*.wav"))
    folder = bench.scratch("partition")
    folder.mkdir()
    paths = [
        folder / f"{n // 50:05d}-1-{n:04d}.wav" for n in range(int(LARGEST_PART_S / UTTERANCE_S))
    ]
    for number, path in enumerate(paths):
        path.symlink_to(clips[number % len(clips)])
    job = make_job(folder, bench.scratch(), {})
    return make_plan(job, read_corpus(job.corpus, job.reading).table, None, lambda *_: None)


def _bytes_of_task(workers: Any, function: Callable, item: Any) -> tuple[int, Any]:
    """Run the task once: the size of what the scheduler was sent, and the result."""
    with mock.patch.object(workers, "_submit", wraps=workers._submit) as submit:
        ((_, result),) = workers.map(function, [item])
    return len(dumps(submit.call_args.args[0])), result


def _cpu_ms(
    process: psutil.Process, tasks: int, action: Callable[[], object]
) -> tuple[float, float]:
    """The scheduler's and this process's CPU time for each task."""
    scheduler, client = sum(process.cpu_times()[:2]), time.process_time()
    action()
    spent = sum(process.cpu_times()[:2]) - scheduler, time.process_time() - client
    return spent[0] * 1000 / tasks, spent[1] * 1000 / tasks


def measure(bench: Bench) -> Iterator[Row]:
    count = max(50, round(TASKS * bench.scale))
    plan = _full_partition(bench)
    function, rows = partial(compute_part, plan.target), plan.remaining()
    recordings = describe(plan.utterances, rows)
    with (
        dask_cluster(bench.scratch("dask"), workers=2) as cluster,
        Client(cluster.address, set_as_default=False) as client,
        start_workers(WorkerOptions(), client) as workers,
    ):
        workers.check(function.args[0].out, recordings[0].locations[:1])
        sent, result = _bytes_of_task(workers, function, recordings)
        answered = len(cloudpickle.dumps(result))
        note = f"{LARGEST_PART_S / 3600:g} hours in {len(recordings[0].ids):,} utterances"
        yield Row("bytes of a partition's task", sent / 1e3, unit="kB", note=note)
        yield Row("bytes of its result", answered / 1e3, unit="kB", note=note)

        scheduler = psutil.Process(cluster.scheduler.pid)
        list(workers.map(abs, range(20)))
        bare = _cpu_ms(scheduler, count, lambda: client.gather(client.map(abs, range(count))))

        # The real task travels, and a result of the real size; only the computing is left out.
        def idle(_: object) -> bytes:
            return bytes(answered)

        before = scheduler.memory_info().rss
        parts = _cpu_ms(
            scheduler,
            count,
            lambda: sum(1 for _ in workers.map(idle, [(function, recordings)] * count)),
        )
        peer = "Dask, empty task"
        yield Row(
            "scheduler CPU for a partition", parts[0], bare[0], peer, "ms", f"{count:,} tasks"
        )
        yield Row("client CPU for a partition", parts[1], bare[1], peer, "ms")
        # Beside sending and receiving, a run describes each partition and notes its result.
        pickled = cloudpickle.dumps(result)

        def keep_books() -> None:
            for _ in range(count):
                describe(plan.utterances, rows)
                note_result(plan, rows, cloudpickle.loads(pickled))

        books = _cpu_ms(scheduler, count, keep_books)[1]
        yield Row("client CPU to describe it and note its result", books, unit="ms")
        grown = (scheduler.memory_info().rss - before) / 1e6
        yield Row(
            "scheduler's growth meanwhile",
            grown,
            unit="MB",
            note="Dask keeps its last 1,000 messages",
        )

        nodes = count + round((count - 1) / 7)
        tree = _cpu_ms(
            scheduler, nodes, lambda: tree_reduce(workers, cmvn.empty, [143] * count, sum)
        )
        yield Row("scheduler CPU for a task of the tree", tree[0], bare[0], peer, "ms")
