"""Awkward audio through the whole job."""

import numpy as np
import pytest

import asrbatch
from tests.audio.helpers import RATE, decode, encode, speech, wav
from tests.support import cli, real_data

MFCC = asrbatch.Mfcc(dither=0)


def run(corpus, *options, status=0):
    """The features, the causes of what was skipped, and the summary."""
    out = corpus.with_name("out")
    summary = cli("run", corpus, out, "--dither=0", *options, status=status).stderr
    rows = (out / "skipped.tsv").read_text().splitlines()[1:]
    return asrbatch.open(out), dict(row.split("\t") for row in rows), summary


def folder(path, files):
    path.mkdir()
    for name, data in files.items():
        (path / name).write_bytes(data)
    return path


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    signal = speech(2)
    files = {
        **{f"clip{count}.wav": wav(signal[:count]) for count in (0, 399, 400)},
        **{f"{name}.wav": encode(signal, "WAV", name) for name in ("PCM_16", "PCM_24", "PCM_32")},
        **{f"rate{rate}.wav": wav(speech(2, rate), rate=rate) for rate in (8000, 44100, 48000)},
        "FLOAT.wav": encode(signal / 32768, "WAV", "FLOAT"),
        "streamed.wav": wav(signal, 0x7FFFF000),
        "unsized.wav": wav(signal, 0),
        "stereo.wav": wav(np.stack([0 * signal, signal], axis=1), channels=2),
        "odd.pcm": signal.tobytes()[:801],
        "empty.wav": b"",
        "words.wav": b"This is no recording.\n",
        "half.flac": encode(signal, "FLAC")[:20_000],
    }
    return run(folder(tmp_path_factory.mktemp("mixed") / "corpus", files), status=3)


def test_bad_files_are_listed_and_the_rest_finish(mixed):
    data, skipped, _ = mixed
    assert {id: cause.partition(":")[0] for id, cause in skipped.items()} == {
        "clip0": "too short",
        "clip399": "too short",
        "empty": "empty file",
        "words": "not audio",
        "half": "truncated",
    }
    assert len(data) == 12
    assert len(data["clip400"]) == len(data["odd"]) == 1


@pytest.mark.parametrize("id", ["PCM_16", "PCM_24", "PCM_32", "FLOAT", "streamed", "unsized"])
def test_one_signal_gives_the_same_features(mixed, id):
    np.testing.assert_array_equal(mixed[0][id], MFCC.compute(speech(2)))


def test_conversions_are_made_and_counted(mixed):
    data, _, summary = mixed
    np.testing.assert_array_equal(data["stereo"], MFCC.compute(speech(2) / 2))
    assert {len(data[f"rate{rate}"]) for rate in (8000, 44100, 48000)} == {198}
    for word in ("averaged", "resampled", "converted"):
        assert word in summary.lower()


def test_a_telephone_corpus_is_told_its_option(tmp_path):
    corpus = folder(tmp_path / "corpus", {"a.wav": wav(speech(1, 8000), rate=8000)})
    assert "--sample-frequency" in run(corpus)[2]


def test_digital_silence_gives_a_finite_transform_and_names_the_columns(tmp_path):
    data, _, summary = run(folder(tmp_path / "corpus", {"a.wav": wav(np.zeros(RATE))}))
    np.testing.assert_allclose(data.normalized["a"], np.zeros((98, 143)), atol=1e-5)
    assert f"columns {', '.join(map(str, range(13)))} are constant" in " ".join(summary.split())


def test_segments_and_commands(tmp_path):
    mp3 = encode(speech(70), "MP3")
    corpus = folder(tmp_path / "corpus", {"long.mp3": mp3, "short.wav": wav(speech(1))})
    recordings = f"long {corpus}/long.mp3\nshort cat {corpus}/short.wav |\nfails exit 4 |\n"
    (corpus / "wav.scp").write_text(recordings)
    lines = [f"{n} long {n / 32} {n / 32 + 0.5}" for n in range(2000)]
    lines += ["over short 0 1.005", "open short 0 -1", "far short 0 1.6", "none fails 0 1"]
    (corpus / "segments").write_text("\n".join(lines))
    data, skipped, _ = run(corpus, "--allow-commands", status=3)
    assert skipped == {
        "far": "segment past the end: ends at 1.6 s of 1.000 s of audio",
        "none": "command failed: exit status 4",
    }
    for id in ("over", "open"):
        np.testing.assert_array_equal(data[id], MFCC.compute(speech(1)))
    decoded = decode(mp3)
    for n in range(2000):
        assert np.array_equal(data[str(n)], MFCC.compute(decoded[500 * n :][: RATE // 2]))


def test_an_mp3_shorter_than_its_manifest_says(tmp_path):
    mp3 = encode(speech(2), "MP3")
    line = b'{"audio_filepath": "a.mp3", "duration": 2.06, "text": "a"}\n'
    corpus = folder(tmp_path / "corpus", {"a.mp3": mp3, "list.jsonl": line})
    data, _, _ = run(corpus / "list.jsonl", "--tokenizer", "none")
    np.testing.assert_array_equal(data["a"], MFCC.compute(decode(mp3)))


def test_every_real_file_runs_or_is_too_short(tmp_path):
    corpus = tmp_path / "corpus"
    corpus.symlink_to(real_data("formats/audio"))
    data, skipped, _ = run(corpus, "--tokenizer", "none", status=3)
    assert len(data) + len(skipped) == 48
    assert len(skipped) == 4  # these last 10 ms or less
    assert all(cause.startswith("too short") for cause in skipped.values())
