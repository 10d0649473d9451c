"""Spilled columns give what Arrow's own functions give."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asrbatch.corpus import batching, matching, spill
from asrbatch.corpus.lookup import Lookup
from asrbatch.errors import StorageError

names = st.lists(st.none() | st.sampled_from(["", "a", "가" * 9, "b" * 30, "b" * 31]), max_size=20)


def spilled(values):
    return spill.collect(batching.batches(pa.array(values, pa.string())), pa.string())


@given(keys=names, among=names, data=st.data())
def test_joining_and_taking(small_blocks, keys, among, data):
    column = spilled(among)
    assert column.to_pylist() == among
    if keys != among:
        first = [among.index(key) if key is not None and key in among else None for key in keys]
        assert matching.positions(spilled(keys), column).to_pylist() == first
    assert matching.numbered(column).tolist() == [[*dict.fromkeys(among)].index(n) for n in among]
    rows = data.draw(st.lists(st.sampled_from([None, *range(len(among))]), max_size=20))
    rows = pa.array(rows, pa.int32())
    assert matching.take(column, rows).to_pylist() == pc.take(column, rows).to_pylist()


@given(st.lists(st.integers(-9, 9), max_size=12), st.lists(st.integers(-9, 9), max_size=12))
def test_digests_that_differ_in_their_low_bits_alone(values, sought):
    found = Lookup(np.array(values, np.int64)).positions(sought)
    assert found.tolist() == [values.index(one) if one in values else -1 for one in sought]


def test_a_spilled_column_takes_none_of_arrows_memory(monkeypatch):
    monkeypatch.setattr(spill, "LARGE_BYTES", 1000)
    monkeypatch.setattr(spill, "FEW_ROWS", 0)
    before = pa.total_allocated_bytes()
    column = spill.collect(pa.array([f"{n}" * 10_000] * 10) for n in range(10))
    assert pa.total_allocated_bytes() - before < 10_000
    spill.release()
    assert column[95].as_py() == "9" * 10_000


def test_no_room_for_temporary_files(small_blocks, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    with pytest.raises(StorageError, match="set TMPDIR"):
        spilled(["a" * 100])
