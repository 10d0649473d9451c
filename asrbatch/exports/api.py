"""`asrbatch.export`."""

from collections.abc import Collection
from functools import partial
from importlib import import_module
from typing import Any

from asrbatch import files
from asrbatch.calls import public_call
from asrbatch.errors import UsageError
from asrbatch.execution import WorkerOptions, start_workers
from asrbatch.exports.destination import Destination
from asrbatch.exports.job import Exported, ExportJob
from asrbatch.exports.options import TARGETS, ExportOptions
from asrbatch.features.options import FRONT_ENDS
from asrbatch.options import declared, flag, refuse_unknown, spell, take
from asrbatch.presets import PRESETS
from asrbatch.reading import dataset
from asrbatch.reading.views import View
from asrbatch.recipe import Recipe

# Toolkits themselves train on dithered or compressed features, and serve without either.
_FREE_OPTIONS = {"dither", "seed", "compress"}


@public_call
def export(
    out: files.PathLike | dataset.Dataset,
    target: str,
    dest: files.PathLike,
    *,
    client: Any = None,
    storage_options: Any = None,
    **options: Any,
) -> Exported:
    """Write a finished OUT into the folder `dest`, as another toolkit's files.

    `target` is "kaldi", "lhotse", "wenet", "funasr" or "espnet". `out` may be an open dataset or
    a subset of one. The options are the command line's: `workers`, `scheduler`, `cluster`,
    `any_front_end`, `compress` and `check_like`.
    """
    target = str(target).lower()
    if target not in TARGETS:
        raise UsageError(
            f"cannot export to {target!r}; the targets are {', '.join(TARGETS)}, "
            "and the order is OUT TARGET DEST"
        )
    if isinstance(out, View) and not isinstance(out, dataset.Dataset):
        raise UsageError("an export holds the base features; give the dataset, not a view of it")
    where = WorkerOptions(**take(WorkerOptions, options))
    how = ExportOptions(**take(ExportOptions, options))
    refuse_unknown(options, [*declared(WorkerOptions), *declared(ExportOptions)])
    if how.compress and target != "kaldi":
        raise UsageError(f"--compress writes Kaldi's compressed matrices; drop it for {target}")

    data = out if isinstance(out, dataset.Dataset) else dataset.open(out, check_like=how.check_like)
    data.generation  # noqa: B018  (refuses a dataset of several OUTs before DEST is made)
    if not len(data):
        raise UsageError("there are no utterances to export; choose a larger subset")
    writer = import_module(f"asrbatch.exports.{target}")
    if writer.EXPECTS and not how.any_front_end:
        _require_preset(data.recipe, target, writer.EXPECTS)
    start = partial(start_workers, where, client, preload=[writer.__name__])
    destination = Destination(files.resolve(dest), target, writer.NAMES)
    job = ExportJob(data, destination, start, how.compress)
    if hasattr(writer, "check"):
        writer.check(job)
    with destination:
        writer.write(job)
        return Exported(destination.location, destination.publish(), job.notes)


def _require_preset(recipe: Recipe, target: str, expects: Collection[str]) -> None:
    """`expects` names the stages that the target computes for itself: front_end, stacking."""
    preset = dict(PRESETS[target])
    frames = take(Recipe, preset)
    kind = FRONT_ENDS[preset["features"]]
    front_end = kind(**take(kind, preset))
    wanted, ours = Recipe(front_end=front_end, **frames).view_options(), recipe.view_options()
    free = _FREE_OPTIONS | (set() if "stacking" in expects else {"splice", "subsample"})
    differences = [
        f"{flag(name)}={spell(ours[name])} (not {spell(value)})"
        for name, value in wanted.items()
        if name not in free and spell(ours.get(name, value)) != spell(value)  # as it is typed
    ]
    if not recipe.front_end.has_audio:
        differences = ["features from Kaldi archives, whose front end is unknown"]
    if differences:
        raise UsageError(
            f"{target} expects another front end: this OUT has {', '.join(differences)}; "
            f"make an OUT with --preset {target}, or add --any-front-end and set {target} to match"
        )
