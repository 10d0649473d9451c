"""Small corpora, and the rules of Kaldi's utils/validate_data_dir.sh."""

import re

import numpy as np
import soundfile

from tests.support import kaldi


def write_audio(path, seconds, rate=16000, channels=1):
    """Tones that come and go over noise, so that frames differ from each other."""
    random = np.random.default_rng(round(seconds * rate))
    time = np.arange(round(seconds * rate))[:, None] / rate
    tones = np.sin(2 * np.pi * time * random.uniform(200, 3000, channels)) * np.sin(time * 9) ** 2
    samples = 6000 * tones + random.normal(0, 300, tones.shape)
    if path.suffix == ".pcm":
        samples.astype("<i2").tofile(path)
    else:
        soundfile.write(path, samples.astype(np.int16), rate)
    return str(path)


def write_lists(folder, lists):
    folder.mkdir(exist_ok=True)
    for name, lines in lists.items():
        (folder / name).write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return folder


def read_list(path):
    pairs = (line.partition(" ") for line in path.read_text("utf-8").split("\n")[:-1])
    return {key: value for key, _, value in pairs}


def validate_data_dir(folder):
    keys = {}
    per_utterance = ["utt2spk", "feats.scp", "utt2num_frames", "utt2dur", "text", "segments"]
    for name in [*per_utterance, "wav.scp", "spk2utt", "cmvn.scp"]:
        if (folder / name).exists():
            *lines, last = (folder / name).read_bytes().split(b"\n")
            keys[name] = [line.decode().split()[0].encode() for line in lines]
            assert last == b"" and lines == sorted(lines), name
            assert keys[name] == sorted(set(keys[name])), name
    expected = dict.fromkeys(per_utterance, keys["utt2spk"])
    if (folder / "transcribed.list").exists():  # the directory is valid once it is cut to these
        expected["text"] = (folder / "transcribed.list").read_bytes().split()
    assert all(keys.get(name, wanted) == wanted for name, wanted in expected.items())
    assert keys["cmvn.scp"] == keys["spk2utt"]

    kaldi("sort -k2 utt2spk | cmp - utt2spk", cwd=folder)
    members = read_list(folder / "spk2utt").items()
    expanded = "".join(f"{id} {speaker}\n" for speaker, ids in members for id in ids.split())
    assert expanded == (folder / "utt2spk").read_text("utf-8")
    kaldi("feat-to-len scp:feats.scp ark,t:- | sed 's/ $//' | cmp - utt2num_frames", cwd=folder)

    for text in read_list(folder / "text").values() if "text" in keys else ():
        assert text.isprintable() and not re.search(r"</?s>|(?<!\w)#0(?!\w)", text)
    if "segments" in keys:
        segments = [value.split() for value in read_list(folder / "segments").values()]
        assert all(float(end) > float(start) >= 0 for _, start, end in segments)
        assert {recording.encode() for recording, _, _ in segments} == set(keys["wav.scp"])
    else:
        assert keys.get("wav.scp", keys["utt2spk"]) == keys["utt2spk"]
