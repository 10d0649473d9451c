"""A completed plan as the rows of the index."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch.corpus.batching import slices
from asrbatch.corpus.table import SCHEMA as CORPUS_SCHEMA
from asrbatch.pipeline.run_plan import RunPlan
from asrbatch.pipeline.utterances import without_secrets
from asrbatch.store.index import ROW_GROUP_ROWS, SCHEMA


def index_rows(plan: RunPlan, distances: dict[str, np.ndarray]) -> Iterator[pa.Table]:
    """A row group at a time, since the whole index would double the driver's memory."""
    utterances, written = plan.utterances, plan.written
    parts, sources = pa.array(list(plan.parts)), pa.array([s.name for s in utterances.sources])
    by_part = [distances.get(part, np.empty(0, np.float32)) for part in plan.parts]
    all_distances, starts = np.concatenate(by_part), np.cumsum([0, *map(len, by_part)])
    is_file, is_secret = map(utterances.where_source, ("is_file", "is_secret"))
    for group in slices(len(written), ROW_GROUP_ROWS):
        chosen = written[group]
        if not len(rows := group.start + np.flatnonzero(chosen)):
            continue
        table = utterances.table[group]
        table = table if chosen.all() else table.filter(chosen)
        columns = {name: table[name] for name in table.column_names}
        columns |= {name: column[rows] for name, column in plan.columns.items()}
        numbers, locations = plan.part_numbers[rows], without_secrets(table["audio"])
        columns |= {
            "part": parts.take(numbers),
            "spliced_frames": plan.target.recipe.count_spliced(columns["frames"]),
            "distance": all_distances[starts[numbers] + columns["sums_row"]],
            "source": sources.take(utterances.source_numbers[rows]),
            "audio": pc.if_else(is_file[rows], locations, None),
            "container": pc.if_else(is_file[rows] | is_secret[rows], None, locations),
        }
        result = pa.table({name: columns[name] for name in SCHEMA.names}).cast(SCHEMA)
        for name in other_columns(table):
            result = result.append_column(name, table[name])
        yield result


def other_columns(table: pa.Table) -> list[str]:
    """What a corpus gives beyond what a run uses, such as `lang`."""
    used = {*CORPUS_SCHEMA.names, *SCHEMA.names, "corpus_row"}
    return [name for name in table.column_names if name not in used]
