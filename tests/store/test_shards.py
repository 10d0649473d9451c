"""Our shards against zarr-python, for any sizes."""

import tempfile

import numpy as np
import zarr
from hypothesis import given
from hypothesis import strategies as st

from asrbatch import files
from asrbatch.store.arrays import ArraySpec
from asrbatch.store.reader import ArrayReader
from asrbatch.store.shards import ArrayWriter


@given(
    lengths=st.lists(st.integers(1, 40), min_size=1, max_size=5),
    dim=st.integers(1, 9),
    chunk_rows=st.sampled_from([1, 4, 16]),
    chunks=st.sampled_from([2, 4]),
    compressed=st.booleans(),
    dtype=st.sampled_from(["float32", "float64"]),
)
def test_zarr_and_our_reader_give_back_what_was_written(
    lengths, dim, chunk_rows, chunks, compressed, dtype
):
    spec = ArraySpec("features", dim, dtype, compressed, chunk_rows, chunk_rows * chunks)
    rows = np.random.default_rng(dim).normal(size=(sum(lengths), dim)).astype(dtype)
    starts, observed = np.cumsum(lengths) - lengths, []
    with tempfile.TemporaryDirectory() as out:
        part = f"{out}/features.zarr/parts/p-v2"
        writer = ArrayWriter(
            "p-v2",
            spec,
            lambda key, data: files.write(f"{part}/{key}", data),
            lambda chunk: observed.append(chunk.copy()),
        )
        for block in np.split(rows, starts[1:]):
            writer.append(block)
        writer.close()
        assert np.array_equal(np.concatenate(observed), rows)
        assert np.array_equal(zarr.open(f"{part}/features", mode="r")[:], rows)
        for start, length in zip(starts.tolist(), lengths, strict=True):
            found = ArrayReader(out, spec).read("p-v2", start, length)
            assert np.array_equal(found, rows[start : start + length])
