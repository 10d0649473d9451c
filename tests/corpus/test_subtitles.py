import shutil

import numpy as np
import pyarrow as pa
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import asrbatch
from asrbatch.corpus.subtitles.cues import Cue, in_order, join
from tests.audio.helpers import RATE, speech
from tests.corpus.helpers import make, nfd, read, refusal, rows, write

SRT = "1\n00:00:00,500 --> 00:00:02,000\nHello\nthere\n\n2\n00:00:03,000 --> 00:00:04,250\n42\n"
VTT = "WEBVTT\n\n00:00.500 --> 00:02.000\nHello\nthere\n\n00:03.000 --> 00:04.250\n42\n"
SAID = [(0.5, 2, "Hello there"), (3, 4.25, "42")]
YOUTUBE = (
    "WEBVTT\nKind: captions\nLanguage: en\n\n"
    "00:00:00.000 --> 00:00:01.990 align:start position:0%\n \nso<00:00:00.500><c> yes</c>\n\n"
    "00:00:01.990 --> 00:00:02.000 align:start position:0%\nso yes\n \n\n"
    "00:00:02.000 --> 00:00:03.990 align:start position:0%\nso yes\nso<00:00:02.500><c> yes</c>\n\n"
    "00:00:03.990 --> 00:00:04.000 align:start position:0%\nso yes\n \n\n"
    "00:00:04.000 --> 00:00:04.990 align:start position:0%\nso yes\n[Music]\n\n"
    "00:00:04.990 --> 00:00:05.000 align:start position:0%\n \n \n\n"
    "00:00:05.000 --> 00:00:06.000 align:start position:0%\n \nbye\n"
)


def textgrid(tiers, long=True):
    """As Praat saves one, in its long or its short form."""
    lines = ["xmin = 0", "xmax = 9", "tiers? <exists>", f"size = {len(tiers)}", "item []:"]
    for number, (name, intervals) in enumerate(tiers.items(), 1):
        lines += [f"item [{number}]:", 'class = "IntervalTier"', f'name = "{name}"']
        lines += ["xmin = 0", "xmax = 9", f"intervals: size = {len(intervals)}"]
        for count, (start, end, text) in enumerate(intervals, 1):
            lines += [f"intervals [{count}]:", f"xmin = {start}", f"xmax = {end}"]
            lines += ['text = "{}"'.format(text.replace('"', '""'))]
    if not long:
        lines = [line.split(" = ")[-1].removeprefix("tiers? ") for line in lines if line[-1] != ":"]
    body = "".join(f"    {line} \n" if long else f"{line}\n" for line in lines)
    return f'File type = "ooTextFile"\nObject class = "TextGrid"\n\n{body}'


def srt(*cues):
    def clock(seconds):
        return f"00:00:{seconds:06.3f}".replace(".", ",")

    blocks = (f"{n}\n{clock(a)} --> {clock(b)}\n{text}\n" for n, (a, b, text) in enumerate(cues, 1))
    return "\n".join(blocks)


def beside(folder, name, content):
    return write(make(folder, "talk.wav") / name, content).parent


def said(sources, *more, **options):
    return list(rows(sources, "start", "end", "text", *more, **options).values())


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("talk.srt", SRT),
        ("talk.en-US.vtt", VTT),
        ("TALK.wav.SRT", SRT.replace(",500", ",5").replace("\n\n", "\n \n\n")),
        ("talk.srt", SRT.replace(",", ".").replace("\n\n", "\n")),
        ("talk.vtt", VTT.replace("\n00:03", "\nNOTE a remark\n\nsecond\n00:03")),
        ("talk.vtt", VTT.replace("\n\n", "\n\nSTYLE\n::cue { color: red }\n\n", 1)),
        ("talk.TextGrid", textgrid({"text": [(0, 0.5, ""), *SAID]})),
        ("talk.textgrid", textgrid({"ann": SAID}, long=False)),
        (
            "talk.stm",
            ";; a remark\ntalk 1 ann 3 4.25 42\ntalk\t1\tann\t.5\t2\t<o,f0> Hello there\n",
        ),
        ("all.stm", "talk 1 ann 0.5 2 Hello there\ntalk 1 ann 3 4.25 42\n"),
    ],
)
def test_every_format_however_it_was_saved(tmp_path, name, content):
    crlf = content.replace("\n", "\r\n")
    for data in (
        content.strip(),
        crlf.encode("utf-8-sig"),
        crlf.encode("utf-16"),
        f"\n{content}\n",
    ):
        folder = beside(tmp_path, name, data)
        assert said(folder) == said(folder / name) == SAID
    assert said(folder / "talk.wav") == said(sorted(folder.iterdir())) == SAID
    assert list(rows(folder, "text")) == ["talk-00000500-00002000", "talk-00003000-00004250"]


@pytest.mark.parametrize(
    ("shown", "text", "speaker"),
    [
        ('{\\an8}<i>Tom</i> &amp; <font color="red">Jerry</font>', "Tom & Jerry", None),
        ("<v.loud Ann Lee>3 < 4 and 5 > 2</v>", "3 < 4 and 5 > 2", "Ann Lee"),
        ("<v Ann>Yes.\n<v Ben>No.", "Yes. No.", None),
        ("[SPEAKER_01]: Well", "Well", "SPEAKER_01"),
        ("- Cold?\n- -5 degrees", "Cold? -5 degrees", None),
        ("(door slams)\n>> ♪ Who is it ♪", "Who is it", None),
        ("<ruby>漢<rt>かん</rt></ruby>字", "漢字", None),
    ],
)
def test_markup_is_dropped(tmp_path, shown, text, speaker):
    beside(tmp_path, "talk.srt", srt((1, 2, shown), (3, 4, "[Applause]")))
    beside(tmp_path, "talk.vtt", f"WEBVTT\n\n00:01.000 --> 00:02.000\n{shown}\n")
    assert said(tmp_path, "speaker") == [(1, 2, text, speaker)]


def test_youtubes_repeated_lines_count_once(tmp_path):
    expected = [(0, 1.99, "so yes"), (2, 3.99, "so yes"), (5, 6, "bye")]
    assert said(beside(tmp_path / "a", "talk.en.vtt", YOUTUBE)) == expected
    rolling = srt((0, 1, "one"), (1, 2, "one\ntwo"), (2, 3, "two\nthree"))
    lingering = srt((0, 2, "one"), (1, 3, "two"), (2, 3, "three"))
    for content in (rolling, lingering):
        found = said(beside(tmp_path / "b", "talk.srt", content))
        assert found == [(0, 1, "one"), (1, 2, "two"), (2, 3, "three")]


def test_what_was_said_twice_is_kept(tmp_path):
    cues = [(0, 1, "No."), (1, 2, "No."), (2, 3, "No.\nNever."), (3, 4, "a\nb"), (4, 5, "c\nd")]
    texts = [row[2] for row in said(beside(tmp_path, "talk.srt", srt(*cues)))]
    assert texts == ["No.", "No.", "No. Never.", "a b", "c d"]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("talk.srt", SRT.replace("03,000 -->", "03,000 ->"), "00:00:03,000 ->"),
        ("talk.srt", SRT[: SRT.rindex("-->")], "00:00:03,000"),
        ("talk.srt", "<html>Not found</html>", "Not found"),
        ("talk.srt", SRT.replace("Hello", "café").encode("cp1252"), "--encoding"),
        ("talk.vtt", VTT.replace("03.000", "03,000"), "00:03,000"),
        ("talk.vtt", VTT.replace("Hello\n", "Hello\n\n"), "there"),
        ("talk.vtt", SRT, "not WebVTT"),
        ("talk.TextGrid", textgrid({"ann": SAID})[:-30], "1 of the 2"),
        ("talk.TextGrid", SRT, "not a TextGrid"),
        ("talk.stm", "talk 1 ann 1 2 yes\ntalk ann 3 4 no\n", "line 2"),
    ],
)
def test_a_faulty_file_skips_only_its_recording(tmp_path, name, content, words):
    write(make(beside(tmp_path, name, content), "other.wav") / "other.srt", SRT)
    problems = rows(tmp_path, "problem")
    assert problems["talk"].startswith(f"bad subtitles: {tmp_path / name}")
    assert words in problems.pop("talk")
    assert list(problems.values()) == [None, None]


def test_a_cue_that_ends_before_it_starts_is_skipped_and_never_joined(tmp_path):
    folder = beside(tmp_path, "talk.srt", srt((1, 2, "a"), (4, 3, "b"), (5, 6, "c")))
    problems = rows(folder, "problem", join_cues=30).values()
    assert [problem and problem[:11] for problem in problems] == [None, "bad segment", None]


def test_tiers_are_speakers(tmp_path):
    tiers = {
        "ann": [("1e-05", 4, 'She said "hi"\nand left'), (4, 9, " ")],
        "ben": [(1, 2, "mm")],
        "notes": [(0, 9, "windy")],
    }
    assert said(beside(tmp_path, "talk.TextGrid", textgrid(tiers)), "speaker") == [
        (1e-5, 4, 'She said "hi" and left', "ann"),
        (1, 2, "mm", "ben"),
    ]
    tiers = {"Speaker": [(0, 2.5, "ann"), (2.5, 9, "ben")], "Transcript": SAID}
    folder = beside(tmp_path, "talk.TextGrid", textgrid(tiers))
    assert list(rows(folder, "speaker").values()) == ["ann", "ben"]


def test_tiers_that_may_be_layers_are_refused_until_one_is_named(tmp_path):
    tiers = {"French": [(0.5, 2, "Salut"), (3, 4.25, "42")], "English": SAID}
    folder = beside(tmp_path, "talk.TextGrid", textgrid(tiers))
    assert "'French', 'English', with --columns text=TIER" in refusal(folder)
    assert said(folder, columns="text=english") == said(folder, columns="text=2") == SAID
    assert len(said(folder, columns="text=French+English")) == 4
    assert "no tier" in refusal(folder, columns="text=German")


def test_a_forced_alignment_is_not_cut_into_words(tmp_path):
    words = [(0, 1, "sil"), (1, 2, "a"), (2, 3, "b"), (3, 4, "c")]
    tiers = {"ann - words": words, "ann - phones": [(1, 2, "EY")]}
    folder = beside(tmp_path, "talk.TextGrid", textgrid(tiers))
    assert said(folder, "speaker") == [(1, 4, "a b c", "ann")]
    assert said(folder, join_cues=2) == [(1, 3, "a b"), (3, 4, "c")]
    write(folder / "talk.lab", "A b c.")
    assert said(folder) == [(0, -1, "A b c.")]
    write(folder / "talk.TextGrid", textgrid({"vowel": [(1, 2, "EY")]}))
    assert said(folder) == [(0, -1, "A b c.")]
    assert said(folder, columns="text=vowel") == [(1, 2, "EY")]


def test_stm_channels(tmp_path):
    make(tmp_path, "audio/sw1.sph", "audio/sw2.sph", "audio/mono.sph")
    lines = ["sw1 A a 0 1 x", "sw1 B b 0 1 y", "sw2 1 c 0 1 x", "sw2 2 d 1 2 y", "mono 1 e 0 1 x"]
    path = write(tmp_path / "reference" / "all.stm", "\n".join([*lines, "absent A f 0 1 x"]))
    for source in (tmp_path, path):
        found = dict(rows(source, "speaker", "channel").values())
        assert found == {"a": 0, "b": 1, "c": 0, "d": 1, "e": -1}
        assert read(source).transcripts_without_audio == 1


def test_subtitles_in_a_folder_of_their_own(tmp_path):
    make(tmp_path, "wav/ann/1.wav", "wav/cat/1.wav", "wav/cat/2.wav", nfd("video/강의.mp4"))
    for name in ("srt/ann/1", "srt/cat/1", "srt/ann/2", "video/subs/강의.ko"):
        write(tmp_path / f"{name}.srt", srt((0, 1, name)))
    assert dict(rows(tmp_path, "audio", "text").values()) == {
        f"{tmp_path}/wav/ann/1.wav": "srt/ann/1",
        f"{tmp_path}/wav/cat/1.wav": "srt/cat/1",
        f"{tmp_path}/wav/cat/2.wav": None,
        f"{tmp_path}/{nfd('video/강의.mp4')}": "video/subs/강의.ko",
    }
    assert read(tmp_path).transcripts_without_audio == 1
    assert "--audio-root" in refusal(tmp_path / "srt/ann/1.srt")
    found = rows(tmp_path / "srt/ann/1.srt", "audio", audio_root=tmp_path / "wav")
    assert list(found.values()) == [f"{tmp_path}/wav/ann/1.wav"]


def test_a_cue_takes_its_recordings_speaker_but_not_its_duration(tmp_path):
    make(beside(tmp_path, "talk.srt", SRT), "clip.wav")
    write(tmp_path / "m.csv", "path,text,speaker,duration\ntalk.wav,all,ann,9\nclip.wav,hi,ben,1\n")
    found = list(rows(tmp_path, "text", "speaker", "declared_seconds").values())
    assert found == [("hi", "ben", 1), ("Hello there", "ann", None), ("42", "ann", None)]


def test_two_readings_are_refused_until_one_is_named(tmp_path):
    beside(tmp_path, "talk.en.srt", SRT)
    assert said(beside(tmp_path, "talk.en.vtt", VTT)) == SAID
    beside(tmp_path, "talk.fr.srt", SRT.replace("Hello", "Salut"))
    assert "--columns text=en" in refusal(tmp_path)
    assert said(tmp_path, columns="text=en") == said(tmp_path / "talk.en.srt") == SAID
    assert said(tmp_path, columns="text=none") == [(0, -1, None)]
    make(tmp_path, "talk.mp3")
    assert "could belong to" in refusal(tmp_path, columns="text=en")


def test_joining_stops_at_the_limit_at_a_speaker_and_at_untranscribed_speech(tmp_path):
    lines = ["a 0.1 1 one", "a 2 3.1 two", "a 3.1 4 three", "b 4 5 four"]
    lines += ["b 5 5.5 IGNORE_TIME_SEGMENT_IN_SCORING", "b 5.5 6 five"]
    folder = beside(tmp_path, "talk.stm", "".join(f"talk 1 {line}\n" for line in lines))
    start = [(0.1, 3.1, "one two"), (3.1, 4, "three"), (4, 5, "four"), (5.5, 6, "five")]
    assert said(folder, join_cues=3) == start
    assert said(folder, join_cues=3, columns="speaker=none")[1] == (3.1, 5, "three four")


@given(st.lists(st.tuples(st.integers(0, 99), st.integers(1, 20))), st.integers(1, 40))
def test_joining_loses_no_word_and_makes_nothing_too_long(spans, limit):
    cues = in_order(Cue(start, start + length, str(n)) for n, (start, length) in enumerate(spans))
    joined = join(cues, limit)
    assert " ".join(cue.text for cue in joined) == " ".join(cue.text for cue in cues)
    for cue in joined:
        assert cue in cues or cue.end - cue.start <= limit
        for start, length in (spans[int(word)] for word in cue.text.split()):
            assert cue.start <= start and start + length <= cue.end


def test_a_recording_that_an_out_holds_whole_stays_whole(tmp_path):
    folder = make(beside(tmp_path, "talk.srt", SRT), "new.wav")
    write(folder / "new.srt", SRT)
    held = pa.table({"id": ["talk"], "audio": ["/moved/talk.wav"]})
    assert [id[:4] for id in rows(folder, "text", held_whole=lambda: held)] == ["new-"] * 2 + [
        "talk"
    ]
    assert said(folder / "talk.srt", held_whole=lambda: held) == SAID


def test_ted_lium(tmp_path):
    for part, talk in (("train", "Ann_2009"), ("dev", "Ben_2010X")):
        (tmp_path / "ted" / part / "sph").mkdir(parents=True)
        soundfile.write(tmp_path / f"ted/{part}/sph/{talk}.sph", speech(6), RATE, format="NIST")
        lines = [
            f"{talk} 0.50 2.00 <o,f0,male> {{NOISE}} the(2) <sil> end ({talk}-0.50-2.00-F0_M-S1)",
            "inter_segment_gap 2.00 3.00 <o,,unknown> ignore_time_segment_in_scoring",
            f"{talk} 3.00 5.50 <NA> <unk> it 's",
        ]
        write(tmp_path / f"ted/{part}/stm/{talk}.stm", "".join(f"{talk} 1 {x}\n" for x in lines))
    expected = [(0.5, 2, "the end", "Ann_2009"), (3, 5.5, "<unk> it 's", "Ann_2009")]
    for source in ("train", "train/stm", "train/stm/Ann_2009.stm"):
        assert said(tmp_path / "ted" / source, "speaker") == expected
    assert len(said(tmp_path / "ted")) == 4

    settings = {"tokenizer": None, "dither": 0}
    data = asrbatch.run(tmp_path / "ted/train", tmp_path / "out", **settings)
    soundfile.write(tmp_path / "clip.wav", speech(6)[3 * RATE : 88000], RATE)
    clip = asrbatch.run(tmp_path / "clip.wav", tmp_path / "clip", **settings)["clip"]
    np.testing.assert_array_equal(data["Ann_2009-00003000-00005500"], clip)


def test_an_update_does_not_cut_a_stored_recording(tmp_path):
    folder = make(tmp_path / "talks", "old.wav")
    soundfile.write(folder / "old.wav", speech(5), RATE)
    assert list(asrbatch.run(folder, tmp_path / "out", tokenizer=None)) == ["old"]
    shutil.copy(folder / "old.wav", folder / "new.wav")
    for name in ("old.srt", "new.srt"):
        write(folder / name, SRT)
    ids = ["new-00000500-00002000", "new-00003000-00004250", "old"]
    assert list(asrbatch.run(folder, tmp_path / "out", tokenizer=None)) == ids


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["Ann Lee: one", "Bo: two: three"], [("one", "Ann Lee"), ("two: three", "Bo")]),
        (["ANN: one", "two", "- BO: x\n- ANN: y"], [("one", "ANN"), ("two", None), ("x y", None)]),
        (
            ["He said: go", "NASA: a name", "x"],
            [("He said: go", None), ("NASA: a name", None), ("x", None)],
        ),
        (["[Music] so [door] yes&lrm;", "a (b) c"], [("so yes", None), ("a (b) c", None)]),
    ],
)
def test_names_and_sounds_are_not_speech(tmp_path, texts, expected):
    folder = beside(tmp_path, "talk.srt", srt(*((n, n + 1, text) for n, text in enumerate(texts))))
    assert [cue[2:] for cue in said(folder, "speaker")] == expected


def test_frames_are_not_taken_for_milliseconds(tmp_path):
    folder = beside(tmp_path, "talk.srt", "1\n00:00:01:12 --> 00:00:02:20\none\n")
    assert "bad subtitles" in rows(folder, "problem")["talk"]


def test_an_stm_may_spell_a_recording_in_two_ways(tmp_path):
    folder = beside(tmp_path, "all.stm", "talk 1 s 1 2 one\nTalk.wav 1 s 3 4 two\n")
    assert said(folder) == [(1, 2, "one"), (3, 4, "two")]


def test_a_textgrids_pauses_are_no_utterances(tmp_path):
    tiers = {"발화": [(0, 1, "<sil>"), (1, 2, "silent")], "silences": [(1, 2, "sounding")]}
    folder = beside(tmp_path, "talk.TextGrid", textgrid(tiers))
    assert said(folder, "speaker") == [(1, 2, "silent", None)]
