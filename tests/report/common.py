import numpy as np
import pyarrow as pa
import soundfile

import asrbatch
from asrbatch.store import index, layout
from asrbatch.store.commit import commit_generation
from asrbatch.store.lease import Lease
from tests.support import DEMO_CORPUS

FIRST = DEMO_CORPUS / "en1" / "1" / "en1-1-0000.flac"
HOSTILE_ID = "잘린-<b>$\\frac$&amp;\"'"
HOSTILE_TEXT = (
    "아침 기차가 </td><script>document.title=1</script><img src=x.png> $\\oops$ 100% " * 2
)


def speech():
    return soundfile.read(FIRST, dtype="int16")[0]


def demo_rows():
    return [
        {"id": id, "audio": str(path.with_name(f"{id}.flac")), "speaker": id[:3], "text": text}
        for path in sorted(DEMO_CORPUS.glob("*/*/*.trans.txt"))
        for id, text in (line.split(" ", 1) for line in path.read_text("utf-8").splitlines())
    ]


def run(rows, out, **options):
    return asrbatch.run(pa.Table.from_pylist(rows), out, quiet=True, **options)


def enlarge(data, out, count, **columns):
    """An OUT with no features, whose index repeats `data`'s under new ids."""
    generation, numbers = data.generation, np.arange(count)
    table = data.utterances.take(numbers % len(data))
    for name, values in {"id": np.char.zfill(numbers.astype(str), 30), **columns}.items():
        table = table.set_column(table.schema.get_field_index(name), name, pa.array(values))
    contents = {name: generation.read(name) for name in generation.checksums}
    contents[layout.INDEX] = index.encode_index([table.cast(data.utterances.schema)])
    seconds = float(table["seconds"].to_numpy().sum())
    summary = generation.summary | {"listed": count, "written": count, "seconds": seconds}
    facts = generation.manifest | {"summary": summary, "parts": []}
    with Lease(str(out)) as lease:
        commit_generation(lease, data.recipe, contents, facts, None)
