"""CMU Arctic, THCHS-30, Whisper's .tsv, and a wav.scp that names a file twice."""

from tests.corpus.helpers import make, read, refusal, rows, write

PROMPTS = '( arctic_a0001 "Author, etc." )\n( arctic_a0002 "He said \\"no\\"." )\n'
CUES = 'start\tend\ttext\n0\t2000\tHello, there.\n2000\t5500\t"Good" morning.\n'


def test_cmu_arctic(tmp_path):
    for speaker in ("bdl", "slt"):
        voice = tmp_path / f"cmu_us_{speaker}_arctic"
        make(voice, "wav/arctic_a0001.wav", "wav/arctic_a0002.wav", "orig/arctic_a0001.wav")
        write(voice / "lab/arctic_a0001.lab", "#\n0.18 125 pau\n0.30 125 ao\n")
        prompts = write(voice / "etc/txt.done.data", PROMPTS)
    texts = {"arctic_a0001": "Author, etc.", "arctic_a0002": 'He said "no".'}
    assert rows(voice, "text") == rows(prompts, "text") == texts
    assert rows(tmp_path, "speaker", "text") == {
        f"cmu_us_{speaker}_arctic/wav/{id}.wav": (speaker, text)
        for speaker in ("bdl", "slt")
        for id, text in texts.items()
    }
    make(voice, "wav/arctic_a0003.wav")
    assert "lack of a prompt: 1" in read(voice).notes[0]
    make(tmp_path, "another/a.wav")
    assert "a" in rows(tmp_path, "text")
    write(prompts, PROMPTS + "arctic_a0003 words\n")
    assert "line 3 must hold" in refusal(voice)


def test_thchs_30(tmp_path):
    for split, id, words in [("train", "A11_0", "绿 是"), ("test", "D4_750", "阳春")]:
        write(tmp_path / f"data/{id}.wav")
        write(tmp_path / f"data/{id}.wav.trn", f"{words}\nlv4 shi4\nl v4 sh ix4\n")
        write(tmp_path / f"{split}/{id}.wav.trn", f"../data/{id}.wav.trn\n")
        (tmp_path / f"{split}/{id}.wav").symlink_to(f"../data/{id}.wav")
    expected = {"A11_0": ("A11", "绿 是", None), "D4_750": ("D4", "阳春", None)}
    assert rows(tmp_path, "speaker", "text", "problem") == expected
    assert rows(tmp_path / "train", "text") == rows(tmp_path, "text", split="train")
    assert rows(tmp_path / "train", "text") == {"A11_0": "绿 是"}
    assert rows(tmp_path / "train", "text", columns="text=none") == {"A11_0": None}
    (tmp_path / "data/A11_0.wav.trn").unlink()
    assert rows(tmp_path / "train", "problem")["A11_0"].startswith("missing transcript")
    write(tmp_path / "noise/cafe.wav")
    assert "other audio, such as noise/cafe.wav" in refusal(tmp_path)
    assert rows(tmp_path / "data", "text")["D4_750"] == "阳春"


def test_kaldi_recordings_that_share_a_file_are_its_sides(tmp_path):
    make(tmp_path, "call.wav", "b.wav", text="r-A one\nr-B two\ns-B three\n")
    write(tmp_path / "wav.scp", "r-A call.wav\nr-B call.wav\ns-B b.wav\n")
    write(tmp_path / "reco2file_and_channel", "r-A call A\nr-B call B\ns-B other B\n")
    assert rows(tmp_path, "channel", "problem") == {
        "r-A": (0, None),
        "r-B": (1, None),
        "s-B": (-1, None),
    }
    write(tmp_path / "segments", "u1 r-A 0 1\nu2 r-B 0 1\nu3 r-B 1 2 0\n")
    assert rows(tmp_path, "channel") == {"u1": 0, "u2": 1, "u3": 0}


def test_spk2utt_stands_in_for_utt2spk_and_none_takes_neither(tmp_path):
    make(tmp_path, "1.wav", "2.wav", "3.wav", wav_scp="a 1.wav\nb 2.wav\nc 3.wav\n", text="a x\n")
    write(tmp_path / "spk2utt", "ann a  c \nbob b\ncat\ndan\n")
    assert rows(tmp_path, "speaker") == {"a": "ann", "b": "bob", "c": "ann"}
    assert rows(tmp_path, "speaker", "text", columns="text=none,speaker=none")["a"] == (None, None)


def test_whispers_tsv_is_subtitles_in_milliseconds(tmp_path):
    audio, cues = write(tmp_path / "talk.wav"), write(tmp_path / "talk.tsv", CUES)
    expected = [(0, 2, "Hello, there."), (2, 5.5, '"Good" morning.')]
    for source in (tmp_path, cues, [audio, cues]):
        assert list(rows(source, "start", "end", "text").values()) == expected
    write(tmp_path / "other.wav")
    write(tmp_path / "other.tsv", "start\tend\ttext\n0\t2\tIn seconds.\n")
    assert "not milliseconds" in rows(tmp_path, "problem")["other"]


def test_one_file_cannot_be_the_whole_of_two_transcripts(tmp_path):
    scp = "a 1.wav\nb 1.wav\nc 2.wav\nd 2.wav\n"
    make(tmp_path, "1.wav", "2.wav", wav_scp=scp, text="a one\nb two\nc same\nd same\n")
    problems = rows(tmp_path, "problem")
    assert [id for id in problems if problems[id]] == ["a", "b"]
    assert "add a segments file, or --columns start=none" in problems["a"]
    assert not any(rows(tmp_path, "problem", columns="start=none").values())
    write(tmp_path / "segments", "a a 0 1\nb b 1 2\n")
    assert not any(rows(tmp_path, "problem").values())
