from collections import Counter
from unittest.mock import patch

import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from asrbatch.corpus import batching, matching


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text("a\0가", max_size=45), max_size=12), st.data())
def test_repeats_are_found_whatever_stands_beside_them(names, data):
    copies = data.draw(st.lists(st.sampled_from(names), max_size=1)) if names else []
    names = data.draw(st.permutations(names + copies))
    column = pa.chunked_array([names[:2], ["cut", *names[2:]]], pa.string())
    column = pa.chunked_array([column.chunk(0), column.chunk(1)[1:]])
    counts = Counter(names)
    with patch.object(batching, "BATCH_ROWS", 3):
        assert matching.repeated(column).tolist() == [counts[name] > 1 for name in names]


@settings(derandomize=True, deadline=None)
@given(st.text("ab", max_size=3), st.lists(st.text("az\0가", max_size=30), min_size=1, max_size=12))
def test_strings_sort_by_their_bytes(prefix, endings):
    # Some differ only past the bytes that the keys hold.
    names = [prefix + "z" * (30 * (row % 2)) + ending for row, ending in enumerate(endings)]
    column = pa.chunked_array([names[:2], names[2:]], pa.string())
    with patch.object(batching, "BATCH_ROWS", 3):
        order = matching.sort_order(column).to_pylist()
    assert sorted(order) == list(range(len(names)))
    assert [names[row] for row in order] == sorted(names, key=str.encode)
