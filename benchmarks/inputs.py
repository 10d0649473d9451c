"""Generated corpora: real speech, cut at random places and given random gains."""

import lzma
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import soundfile
import soxr

from benchmarks.harness import REAL_DATA, ROOT, Bench

RATE = 16000
WORDS_PER_SECOND = 2.7


@cache
def speech(rate: int = RATE) -> np.ndarray:
    """Minutes of int16 speech: the real samples if they are there, else the bundled corpus."""
    folder = REAL_DATA / "speech" if REAL_DATA.exists() else ROOT / "demo" / "corpus"
    clips = [soundfile.read(path, dtype="int16")[0] for path in sorted(folder.rglob("*.flac"))]
    return (
        soxr.resample(np.concatenate(clips), RATE, rate) if rate != RATE else np.concatenate(clips)
    )


@cache
def words() -> list[str]:
    books = REAL_DATA / "text" / "en" / "books.txt.xz"
    if books.exists():
        return lzma.decompress(books.read_bytes()).decode().upper().split()
    lists = sorted((ROOT / "demo" / "corpus").rglob("*.trans.txt"))
    return [word for path in lists for word in path.read_text().split() if "-" not in word] * 500


def corpus(
    bench: Bench, hours: float, seconds: float = 12.0, suffix: str = "wav", rate: int = RATE
) -> Path:
    """`hours` (times the scale) of clips that average `seconds`, with transcripts.

    The result is a folder in LibriSpeech's layout. `kaldi_dir` of it lists the same files.
    """
    count = max(1, round(hours * bench.scale * 3600 / seconds))
    folder = bench.folder / f"{suffix}-{rate}-{count}x{seconds:g}s"
    if kaldi_dir(folder).exists():
        return folder
    shutil.rmtree(folder, ignore_errors=True)
    pool, text, random = speech(rate), words(), np.random.default_rng(count)
    spread = 0.6 if seconds < 60 else 0
    lengths = (seconds * rate * random.uniform(1 - spread, 1 + spread, count)).astype(int)
    clips, lists = [], {"wav.scp": [], "text": [], "utt2spk": []}
    for number, length in enumerate(lengths):
        speaker = f"{number // 500:05d}"
        name = f"{speaker}-1-{number % 500:04d}"
        path = folder / speaker / "1" / f"{name}.{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        clips.append((path, random.integers(len(pool)), length, random.uniform(0.5, 1)))
        first = random.integers(len(text))
        line = " ".join([name, *text[first : first + 1 + int(length / rate * WORDS_PER_SECOND)]])
        with open(path.parent / f"{speaker}-1.trans.txt", "a") as transcripts:
            print(line, file=transcripts)
        lists["wav.scp"].append(f"{name} {path}")
        lists["text"].append(line)
        lists["utt2spk"].append(f"{name} {speaker}")

    def write(path: Path, start: int, length: int, gain: float) -> None:
        with soundfile.SoundFile(path, "w", rate, 1) as file:
            for done in range(0, length, 60 * rate):
                places = np.arange(start + done, start + min(length, done + 60 * rate))
                file.write((pool.take(places, mode="wrap") * gain).astype(np.int16))

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(write, *zip(*clips, strict=True)))
    kaldi_dir(folder).mkdir()
    for name, lines in lists.items():
        (kaldi_dir(folder) / name).write_text("\n".join(lines) + "\n")
    return folder


def kaldi_dir(folder: Path) -> Path:
    return folder.with_name(folder.name + ".kaldi")
