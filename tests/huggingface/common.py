"""The demo corpus as Hugging Face ships corpora."""

from functools import cache

import pyarrow as pa
import pyarrow.parquet as pq

from tests.support import DEMO_CORPUS, need_module


@cache
def clips():
    texts = {}
    for path in DEMO_CORPUS.rglob("*.trans.txt"):
        texts |= dict(line.split(" ", 1) for line in path.read_text().splitlines())
    return [
        {
            "id": path.stem,
            "audio": {"bytes": path.read_bytes(), "path": path.name},
            "text": texts[path.stem],
            "speaker_id": path.stem.partition("-")[0],
        }
        for path in sorted(DEMO_CORPUS.rglob("*.flac"))
    ]


def dataset(rows=None):
    datasets = need_module("datasets")
    return datasets.Dataset.from_list(rows or clips()).cast_column("audio", datasets.Audio())


def write_shards(folder, count=4, rows=None, split="train"):
    """As `push_to_hub` names and writes them."""
    whole = dataset(rows)
    paths = [folder / f"{split}-{n:05d}-of-{count:05d}.parquet" for n in range(count)]
    folder.mkdir(parents=True, exist_ok=True)
    for number, path in enumerate(paths):
        whole.shard(count, number).to_parquet(path, batch_size=3)
    return paths


def write_parquet(path, rows, **settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path, **settings)
    return path


def ids(rows):
    return sorted(row["id"] for row in rows)
