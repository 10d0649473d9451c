"""What Whisper, diarizers and meeting tools put into their captions."""

import pytest

from tests.corpus.helpers import write
from tests.corpus.test_subtitles import beside, said, srt


def captioned(folder, texts):
    return beside(folder, "talk.srt", srt(*((n, n + 1, text) for n, text in enumerate(texts))))


def test_highlighted_words_make_one_cue_each_time_the_sentence_is_said(tmp_path):
    once = ["<u>Go</u> on\nnow", "Go on\nnow", "Go <u>on</u>\nnow", "Go on\n<u>now</u>"]
    folder = captioned(tmp_path, [*once, *once, "<u>No.</u>", "<u>No.</u>", "No."])
    sentences = [(0, 4, "Go on now"), (4, 8, "Go on now")]
    assert said(folder) == sentences + [(n, n + 1, "No.") for n in (8, 9, 10)]


def test_whispers_tsv_cuts_a_recording_that_has_a_txt_too(tmp_path):
    folder = beside(tmp_path, "talk.tsv", "start\tend\ttext\n0\t2000\tone\n2000\t4000\ttwo\n")
    write(folder / "talk.txt", "one\ntwo\n")
    assert said(folder) == [(0, 2, "one"), (2, 4, "two")]
    assert not any(start or end > 0 for start, end, _ in said(folder, columns="text=none"))


def test_sounds_and_signs_are_dropped_from_an_srt_and_a_tsv_alike(tmp_path):
    texts = ["[Music]", "♪ la ♪", "【音楽】", "（拍手）", "— Да.", "-20\\hdollars", "a（b）c"]
    lines = "".join(f"{n}000\t{n + 1}000\t{text}\n" for n, text in enumerate(texts))
    tsv = beside(tmp_path / "tsv", "talk.tsv", f"start\tend\ttext\n{lines}")
    expected = [(1, 2, "la"), (4, 5, "Да."), (5, 6, "-20 dollars"), (6, 7, "a（b）c")]
    assert said(tsv) == said(captioned(tmp_path / "srt", texts)) == expected


@pytest.mark.parametrize(
    ("texts", "speakers"),
    [
        (
            ["Smith, John: a", "Mary Lee (she/her): b", "Bob: c"],
            ["Smith, John", "Mary Lee (she/her)", "Bob"],
        ),
        (["Speaker 1: a", "b", "Speaker 2: c"], ["Speaker 1", "Speaker 1", "Speaker 2"]),
        (["a", "Speaker 1: b", "c"], [None, "Speaker 1", "Speaker 1"]),
        (["Speaker 1: a", "- b", "c"], ["Speaker 1", None, None]),
        (["[SPEAKER_00] a", "[SPEAKER_01] b", "c"], ["SPEAKER_00", "SPEAKER_01", "SPEAKER_01"]),
        # Here every cue whose speaker is known has a label.
        (["[SPEAKER_00]: a", "[SPEAKER_00]: b", "c"], ["SPEAKER_00", "SPEAKER_00", None]),
        (["JOHN: a", "b", "MARY: c"], ["JOHN", None, "MARY"]),
    ],
)
def test_labels_give_speakers(tmp_path, texts, speakers):
    found = said(captioned(tmp_path, texts), "speaker")
    assert [cue[2:] for cue in found] == list(zip("abc", speakers, strict=True))


def test_cues_are_joined_within_a_turn(tmp_path):
    folder = captioned(tmp_path, ["Speaker 1: a", "b", "Speaker 2: c", "d", "e\n[Speaker 1] f"])
    expected = [(0, 2, "a b", "Speaker 1"), (2, 4, "c d", "Speaker 2"), (4, 5, "e f", None)]
    assert said(folder, "speaker", join_cues=30) == expected
