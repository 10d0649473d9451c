import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from asrbatch.exports.kaldi_names import kaldi_names

NAME = st.text("ab1-_+. \t가\N{IDEOGRAPHIC SPACE}", min_size=1, max_size=4)


def ordered(speaker_of):
    columns = (pa.array(list(part), pa.string()) for part in (speaker_of, speaker_of.values()))
    names = kaldi_names(*columns)
    return [(names.utterances[n].as_py(), names.speakers[n].as_py()) for n in names.order]


def test_ids_that_sort_by_speaker_are_kept():
    assert ordered({"u2": "bo", "u1": "al", "x": None}) == [("u1", "al"), ("u2", "bo"), ("x", "x")]


def test_other_ids_get_their_speaker_in_front():
    speaker_of = {"u1": "bo", "u2": "al", "al-3": "al", "sp0.9-u1": "sp0.9-bo"}
    assert [id for id, _ in ordered(speaker_of)] == ["al-3", "al-u2", "bo-u1", "sp0.9-bo-u1"]


def test_a_speaker_that_starts_like_another():
    assert ordered({"z": "a", "y": "a-b"}) == [("a+z", "a"), ("a-b+y", "a-b")]


def test_white_space_never_merges_two_names():
    assert ordered({"a b": "s 1", "a_b": "s_1"}) == [("a_b", "s_1"), ("a_b_2", "s_1_2")]


@settings(max_examples=300)
@given(st.dictionaries(NAME, st.none() | NAME, min_size=1, max_size=8))
def test_any_names_come_out_in_kaldis_order(speaker_of):
    pairs = ordered(speaker_of)
    assert len(dict(pairs)) == len(speaker_of)
    assert all(len(f"{id} {speaker}".split()) == 2 for id, speaker in pairs)
    assert pairs == sorted(pairs) == sorted(pairs, key=lambda pair: pair[::-1])
    speakers = {speaker or (id,) for id, speaker in speaker_of.items()}
    assert len({speaker for _, speaker in pairs}) == len(speakers)
