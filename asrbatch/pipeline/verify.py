"""`asrbatch.verify`: the store's checks, spread over workers."""

from functools import partial
from typing import Any

from asrbatch import files
from asrbatch.calls import public_call
from asrbatch.errors import DamagedStore, redact
from asrbatch.execution import WorkerOptions, start_workers
from asrbatch.options import declared, refuse_unknown
from asrbatch.pipeline.options import LikeOptions
from asrbatch.store import layout, like
from asrbatch.store.generation import locate_out, open_generation
from asrbatch.store.lease import Lease
from asrbatch.store.records import record_location
from asrbatch.store.verify import find_problems

# Checking mostly runs outside the GIL, so threads do until the job outweighs starting processes.
_SMALL_JOB_S = 50 * 3600


@public_call
def verify(
    out: files.PathLike,
    *,
    forget_damaged: bool = False,
    check_like: bool = True,
    client: Any = None,
    storage_options: Any = None,
    **placement: Any,
) -> list[str]:
    """Read all of an OUT back, and return what is wrong with it: nothing, if it is whole.

    With `forget_damaged`, the next run into the OUT computes the damaged parts again.
    `check_like` is as for `open`.
    """
    out = locate_out(out)
    known = declared(WorkerOptions)
    refuse_unknown([name for name in placement if name not in known], list(known))
    try:
        generation = open_generation(out)
    except DamagedStore as damage:
        return [str(damage)]
    if LikeOptions(check_like=check_like).check_like:
        like.check_like(generation)
    small = generation.summary["seconds"] < _SMALL_JOB_S
    with start_workers(WorkerOptions(**placement), client, small) as workers:
        workers.check(out, [], marker=files.join(out, layout.POINTER))
        problems, damaged = find_problems(generation, partial(workers.map, name="verify"))
    if problems and open_generation(out).name != generation.name:
        # An update has ended meanwhile, and may have taken away what was being read.
        return verify(
            out, forget_damaged=forget_damaged, check_like=False, client=client, **placement
        )
    if forget_damaged and damaged:
        with Lease(out, chore="forgetting damaged parts"):
            files.remove([record_location(out, part) for part in damaged])
    return list(map(redact, problems))
