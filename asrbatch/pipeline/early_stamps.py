"""Stamps the files of a large OUT while its corpus is listed, since most are listed again."""

import os
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import numpy as np
import pyarrow as pa

from asrbatch.audio.sources import AudioSource
from asrbatch.audio.sources.file import Files
from asrbatch.corpus.arrays import flags, keep, matches
from asrbatch.corpus.batching import Column
from asrbatch.corpus.matching import is_first, numbered, positions
from asrbatch.execution import Workers
from asrbatch.pipeline.changes import read_previous_index
from asrbatch.pipeline.job import Job
from asrbatch.pipeline.stamps import MISSING, GetWorkers, StampFiles, stamp_files
from asrbatch.store.generation import Generation


def stamp_early(job: Job, previous: Generation, workers: Workers) -> StampFiles:
    """Start on the stored files. The result is a `stamp_files` that uses what was found."""
    # Only below the folders that this run lists: an earlier corpus's mount may be gone, and hang.
    named = (os.fspath(one) for one in job.corpora if isinstance(one, str | os.PathLike))
    paths = (os.path.abspath(os.path.join(job.reading.working_directory, name)) for name in named)
    if not (folders := list(filter(os.path.isdir, paths))):
        return stamp_files
    thread = ThreadPoolExecutor(1)
    early = [thread.submit(_stamp_stored, previous, folders, workers)]
    thread.shutdown(wait=False)  # it ends when the workers are stopped
    return partial(_stamp_the_rest, early)


def _stamp_stored(
    previous: Generation, folders: list[str], workers: Workers
) -> tuple[Column, np.ndarray] | None:
    if (held := read_previous_index(previous, ["audio"])) is None:
        return None
    below = "|".join(rf"^\Q{folder}/\E" for folder in folders)
    if not len(paths := keep(held["audio"], flags(matches(held["audio"], below)))):
        return None
    paths = keep(paths, is_first(numbered(paths)))
    return paths, stamp_files(Files(), paths, False, lambda *_: workers)


def _stamp_the_rest(
    early: list[Future],
    source: AudioSource,
    locations: pa.ChunkedArray,
    format_1: bool,
    get_workers: GetWorkers,
) -> np.ndarray:
    """`early` is emptied, to free its memory."""
    stored = early.pop() if early and source.name == Files.name and not format_1 else None
    if not stored or stored.exception() or not stored.result():
        return stamp_files(source, locations, format_1, get_workers)
    paths, stamps = stored.result()
    rows = positions(locations, paths).fill_null(-1).to_numpy()
    stamps = stamps[:, rows]
    if (rest := (rows < 0) | (stamps[0] == MISSING)).any():
        stamps[:, rest] = stamp_files(source, keep(locations, rest), False, get_workers)
    return stamps
