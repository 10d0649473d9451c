import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.corpus.helpers import jsonl, read, refusal, rows

COLUMNS = ("audio", "start", "end", "channel", "speaker", "text")


def recording(name, *layout, kind="file", **more):
    sources = [
        {"type": kind, "channels": channels, "source": f"/{name}{number}.wav"}
        for number, channels in enumerate(layout or [[0]])
    ]
    return {"id": name, "sources": sources, "sampling_rate": 16000, "duration": 9.0, **more}


def supervision(name, of="r", start=1, duration=2, **more):
    return {"id": name, "recording_id": of, "start": start, "duration": duration, **more}


def cut(name, *supervisions, **more):
    span = {"id": name, "start": 4, "duration": 5, "channel": 0, "type": "MonoCut"}
    return {**span, "supervisions": supervisions, "recording": recording("r"), **more}


def test_either_half_both_or_their_folder(tmp_path):
    recordings = jsonl(tmp_path / "x_recordings_dev.jsonl.gz", recording("r"), recording("idle"))
    assert rows(recordings, "start", "end", "text") == {"r": (0, -1, None), "idle": (0, -1, None)}
    spans = [supervision("u", text="one", speaker=19), supervision("v", start=0.5, channel=[0])]
    supervisions = jsonl(tmp_path / "x_supervisions_dev.jsonl", *spans)
    renamed = jsonl(tmp_path / "other/sups.json", *spans)
    jsonl(tmp_path / "x_cuts_dev.jsonl", cut("c"))
    both = [supervisions, recordings]
    for source in (recordings, supervisions, both, [recordings, renamed], tmp_path):
        assert rows(source, *COLUMNS) == {
            "u": ("/r0.wav", 1, 3, 0, "19", "one"),
            "v": ("/r0.wav", 0.5, 2.5, 0, None, None),
        }
    assert "no supervision uses: 1" in read(both).notes[0]
    assert "give the recordings too" in refusal(renamed)


def test_what_cannot_be_honoured_is_named(tmp_path):
    speed = [{"name": "Speed", "kwargs": {"factor": 1.1}}]
    recordings = [recording("r", [0], [1]), recording("fast", transforms=speed)]
    recordings += [recording("packed", kind="shar"), {"id": "bare", "sources": []}]
    jsonl(tmp_path / "recordings.jsonl", *recordings)
    spans = [supervision(name, name) for name in ("fast", "packed", "bare", "absent")]
    spans += [supervision("both", channel=[0, 1]), supervision("third", channel=2)]
    jsonl(tmp_path / "supervisions.jsonl", *spans, supervision("good", channel=1))
    problems = rows(tmp_path, "problem")
    assert problems.pop("good") is None
    causes = {"fast": "Speed", "packed": "shar", "absent": "recording: absent is not listed"}
    causes |= {"both": "channels", "third": "no source", "bare": "no source"}
    assert {name: causes[name] in problem for name, problem in problems.items()} == dict.fromkeys(
        causes, True
    )


def test_cuts(tmp_path):
    path = jsonl(
        tmp_path / "cuts.jsonl",
        cut("one", supervision("s", text="only")),
        cut("none"),
        cut(
            "many", supervision("a", text="A"), supervision("b", start=3), supervision("c", start=4)
        ),
        cut("multi", type="MultiCut", channel=[0, 1], recording=recording("m", [0, 1])),
        {"id": "mixed", "tracks": [{"cut": cut("inner")}], "type": "MixedCut"},
        {"id": "pad", "duration": 1.0, "sampling_rate": 16000, "type": "PaddingCut"},
        cut("features", recording=None),
    )
    problems = {name: problem for name, problem in rows(path, "problem").items() if problem}
    assert "MixedCut" in problems.pop("mixed") and "PaddingCut" in problems.pop("pad")
    assert "no recording" in problems.pop("features") and "outside" in problems.pop("many-c")
    assert not problems
    assert (
        rows(path, "start", "end", "channel", "text").items()
        >= {
            "one": (5, 7, 0, "only"),
            "none": (4, 9, 0, None),
            "a": (5, 7, 0, "A"),
            "b": (7, 9, 0, None),
            "multi": (4, 9, -1, None),
        }.items()
    )


def test_commands_need_permission(tmp_path):
    path = jsonl(tmp_path / "cuts.jsonl", cut("c", recording=recording("r", kind="command")))
    assert "--allow-commands" in refusal(path)
    assert rows(path, "audio", "command", allow_commands=True) == {"c": ("/r0.wav", True)}


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([recording("r"), recording("r")], "line 1 and in"),
        ([recording("r"), recording(None)], "line 2 has no id"),
        ([cut("c"), cut("d", supervision("s", start="soon"))], "line 2: start must be a number"),
        ([cut("c"), cut("d", recording="r")], "line 2: recording must be an object"),
        ([{"type": "fbank", "storage_type": "lilcom_chunky"}], "Lhotse's features"),
    ],
)
def test_refusals(tmp_path, records, message):
    assert message in refusal(jsonl(tmp_path / "m.jsonl", *records))


@given(
    st.lists(
        st.tuples(st.permutations(range(4)), st.integers(1, 3), st.integers(0, 3)),
        min_size=1,
        max_size=5,
    ),
    st.booleans(),
)
def test_a_channel_is_found_in_its_own_file(small_blocks, tmp_path_factory, cases, listed):
    folder, recordings, spans, expected = tmp_path_factory.mktemp("l"), [], [], {}
    for number, (order, split, wanted) in enumerate(cases):
        recordings.append(recording(name := f"r{number}-", order[:split], order[split:]))
        spans.append(supervision(name, name, channel=[wanted] if listed and number else wanted))
        second = order.index(wanted) >= split
        expected[name] = (f"/{name}{second:d}.wav", order.index(wanted) - split * second)
    jsonl(folder / "recordings.jsonl", *recordings)
    jsonl(folder / "supervisions.jsonl", *reversed(spans))
    assert rows(folder, "audio", "channel") == expected


@pytest.mark.parametrize("empty", ["recordings.jsonl", "supervisions.jsonl"])
def test_an_empty_half_is_named(tmp_path, empty):
    jsonl(tmp_path / "recordings.jsonl", recording("r"))
    jsonl(tmp_path / "supervisions.jsonl", supervision("u"))
    jsonl(tmp_path / empty)
    assert f"{empty} lists no utterances" in refusal(tmp_path)
