"""Real corpora and manifests through the whole job."""

import re
import shutil
import warnings

import numpy as np
import pytest
import soundfile

import asrbatch
from tests.corpus.helpers import jsonl, make, nfd, refusal, rows, write
from tests.servers import s3_server  # noqa: F401
from tests.support import DEMO_CORPUS, cli, need_program, real_data

MISSING = "file not found|missing file"


def run(corpus, out, **options):
    with warnings.catch_warnings(action="ignore", category=asrbatch.SkippedWarning):
        return asrbatch.run(corpus, out, quiet=True, **{"tokenizer": "none", "splice": 0} | options)


def causes(out):
    return dict(line.split("\t") for line in (out / "skipped.tsv").read_text().splitlines()[1:])


@pytest.mark.parametrize(
    ("name", "count", "transcribed", "speakers"),
    [
        ("speech/LibriSpeech", 61, 61, 9),
        ("speech/zeroth_korean", 8, 8, 1),
        ("speech/fsdd", 480, 0, 0),
        ("speech/an4_nemo", 40, 40, 0),
        ("speech/an4_nemo/tests/data/asr/an4_train.json", 30, 30, 0),
        ("speech/an4_nemo/tests/data/asr/an4_val.json", 10, 10, 0),
        ("formats/audio/mfa", 2, 2, 0),
        ("formats/manifests/lhotse/mini_librispeech2/feats.scp", 3, 3, 3),
    ],
)
def test_real_corpora_run(tmp_path, name, count, transcribed, speakers):
    found = rows(real_data(name), "text", "speaker")
    assert sum(bool(text) for text, _ in found.values()) == transcribed
    assert len({speaker for _, speaker in found.values()} - {None}) == speakers
    data = run(real_data(name), tmp_path / "out")
    assert len(data) == count and set(data) == set(found) and not causes(tmp_path / "out")


@pytest.mark.parametrize(
    ("name", "count", "overlong"),
    [("mini_librispeech", 38, []), ("mini_librispeech2", 2, ["lbi-3536-23268-0000"])],
)
def test_a_kaldi_directory_and_lhotses_import_of_it_agree(tmp_path, name, count, overlong):
    need_program("sox")
    kaldi = real_data(f"formats/manifests/lhotse/{name}")
    lhotse = kaldi / "lhotse"
    assert "--allow-commands" in refusal(kaldi) and "--allow-commands" in refusal(lhotse)
    columns = ("audio", "start", "speaker", "text")
    assert rows(kaldi, *columns, allow_commands=True) == rows(lhotse, *columns, allow_commands=True)
    for source in (kaldi, lhotse):
        data = run(source, tmp_path / source.name, allow_commands=True)
        skipped = causes(tmp_path / source.name)
        assert (len(data), list(skipped)) == (count, overlong)
        assert all("past the end" in cause for cause in skipped.values())


@pytest.mark.parametrize(
    ("name", "count", "cause"),
    [
        ("common_voice/common_voice.tsv", 5, MISSING),
        ("nemo/an4_train.json", 30, MISSING),
        ("nemo/an4_val.json", 10, MISSING),
        ("wenet/data.list", 2, MISSING),
        ("lhotse/ami/cuts.json", 2, MISSING),
        ("lhotse/libri/audio.json", 1, MISSING),
        ("lhotse/libri/cuts.json", 1, MISSING),
        ("lhotse/libri/cuts_no_feats.json", 1, MISSING),
    ],
)
def test_real_manifests_without_their_audio_are_skipped(tmp_path, name, count, cause):
    good = next(DEMO_CORPUS.rglob("*.flac"))
    assert len(run([real_data(f"formats/manifests/{name}"), good], tmp_path / "out")) == 1
    skipped = causes(tmp_path / "out")
    assert len(skipped) == count and all(re.search(cause, text) for text in skipped.values())


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("lhotse/ami/ES2011a_sups.jsonl.gz", "give the recordings too"),
        ("lhotse/mini_librispeech2/lhotse/features.jsonl.gz", "Lhotse's features"),
        ("lhotse/mini_librispeech/text", "give its folder"),
        ("lhotse/lsmix/cuts.000000.jsonl.gz", "recording.000000.tar"),
        ("wenet/global_cmvn", "names no audio files"),
        ("funasr/am.mvn", "no column of audio files"),
    ],
)
def test_real_files_that_list_no_audio_are_refused(name, message):
    assert message in refusal(real_data(f"formats/manifests/{name}"))


def test_real_cuts_run_where_their_paths_lead(tmp_path):
    folder = shutil.copytree(
        real_data("formats/manifests/lhotse/libri"), tmp_path / "test/fixtures/libri"
    )
    frames = {"audio.json": 1602, "cuts.json": 998, "cuts_no_feats.json": 998}
    for name, count in frames.items():
        assert [len(matrix) for matrix in run(folder / name, tmp_path / name).values()] == [count]


def test_every_layout_gives_the_same_features(tmp_path):
    samples = np.random.default_rng(0).integers(-9000, 9000, 8000, dtype=np.int16)
    soundfile.write(wav := tmp_path / "u.wav", samples, 16000)
    padded = np.pad(np.stack([samples[::-1], samples], axis=1), ((4000, 100), (0, 0)))
    soundfile.write(long := tmp_path / "long.wav", padded, 16000)
    write(tmp_path / "u.pcm", samples.tobytes() + b"\0")
    recording = {"id": "r", "sources": [{"type": "file", "channels": [0, 1], "source": str(long)}]}
    cut = {"id": "u", "start": 0.25, "duration": 0.5, "channel": 1, "recording": recording}
    sources = [
        wav,
        make(tmp_path / "kaldi", wav_scp=f"r {long}", segments="u r 0.25 0.75 1"),
        jsonl(tmp_path / "cuts.jsonl.gz", cut | {"type": "MonoCut"}),
        jsonl(tmp_path / "nemo.json", {"audio_filepath": "u.wav", "duration": 0.56}),
        write(tmp_path / "list.csv", "id;file;start;end;channel\nu;long.wav;0,25;0,75;1"),
        write(tmp_path / "train.trn", "u.pcm :: 말"),
        {"path": [wav]},
    ]
    expected = asrbatch.Mfcc().compute(samples, key="u")
    for number, source in enumerate(sources):
        np.testing.assert_array_equal(run(source, tmp_path / f"out{number}")["u"], expected)


def test_decomposed_hangul_gives_the_same_tokens(tmp_path):
    clip, text = next(DEMO_CORPUS.rglob("*.flac")), "한글 말뭉치 한글"
    for name, form in (("nfc", text), ("nfd", nfd(text))):
        run({"path": [clip], "text": [form]}, tmp_path / name, tokenizer="bpe")
    nfc_tokens, nfd_tokens = (path.read_text() for path in tmp_path.glob("*/tokenizer/tokens.txt"))
    assert nfc_tokens == nfd_tokens and "한글" in nfd_tokens


def test_an_out_inside_the_corpus_changes_nothing(tmp_path):
    corpus = shutil.copytree(DEMO_CORPUS, tmp_path / "corpus")
    before = rows(corpus, "audio", "text")
    assert set(run(corpus, corpus / "out", tokenizer="bpe")) == set(before)
    assert rows(corpus, "audio", "text") == before


def test_the_command_runs_no_pipe_unasked(tmp_path):
    make(tmp_path / "data", wav_scp=f"a touch {tmp_path}/ran |")
    assert "--allow-commands" in cli("run", tmp_path / "data", tmp_path / "out", status=2).stderr
    assert not (tmp_path / "ran").exists()


def test_folders_and_manifests_on_s3(s3_server):  # noqa: F811
    url = s3_server.folder()
    s3_server.fs.put(str(DEMO_CORPUS), f"{url}/corpus", recursive=True)
    local = rows(DEMO_CORPUS, "audio", "text", "speaker")
    expected = {
        name: (audio.replace(str(DEMO_CORPUS), f"{url}/corpus"), *rest)
        for name, (audio, *rest) in local.items()
    }
    assert rows(f"{url}/corpus/", "audio", "text", "speaker") == expected
    lines = [
        "\t".join([audio.removeprefix(url + "/"), *rest]) for audio, *rest in expected.values()
    ]
    s3_server.fs.pipe(f"{url}/lists/all.tsv", "\n".join(["path\ttext\tspeaker", *lines]).encode())
    assert refusal(f"{url}/lists/all.tsv").endswith(f"--audio-root {url}")
    assert rows(f"{url}/lists/all.tsv", "audio", "text", "speaker", audio_root=url) == expected
    assert "does not exist" in refusal(f"{url}/typo")


def test_rows_with_one_fault_are_counted_together(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.ones(8000, np.int16), 16000)
    segments = ["u a 0 0.5", "v x 0 1", "w y 0 1", "x a 0 -", "y a - 1", "z a 0 1 1.5"]
    corpus = make(tmp_path / "k", wav_scp=f"a {tmp_path}/a.wav\n", segments="\n".join(segments))
    counts = run(corpus, tmp_path / "out").summary["skipped_by_cause"]
    assert counts == {"no such recording": 2, "a time is missing": 2, "no such channel": 1}
    assert causes(tmp_path / "out")["x"] == f"a time is missing: {corpus}/segments line 4"
