"""Reading a million rows of each manifest format, and listing a million files."""

import gzip
import importlib.util
import json
import os
import random
import subprocess
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import Bench, Row
from benchmarks.inputs import words

ROWS = 1_000_000
PEER_ROWS = 50_000  # Lhotse builds objects for each row, too many for the million

# Each read has its own process, for its peak memory. Imports are not timed.
_TIMED = """
import sys, time
{imports}
start, cpu = time.perf_counter(), time.process_time()
rows = {read}
seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
peak = open("/proc/self/status").read().split("VmHWM:")[1].split()[0]
print(rows, seconds, cpu, int(peak) * 1024 / 1e6)
"""
_OURS = _TIMED.format(
    imports="from asrbatch.startup import trim_start_up; trim_start_up()\n"
    "from asrbatch.corpus.read import read_corpus\n"
    "from asrbatch.corpus.options import CorpusOptions",
    read="len(read_corpus(sys.argv[1], CorpusOptions()).table)",
)
_LHOTSE = _TIMED.format(
    imports="from lhotse import CutSet", read="len(CutSet.from_file(sys.argv[1]).to_eager())"
)


class Utterance(NamedTuple):
    id: str
    speaker: str
    path: str
    text: str


def utterances(count: int, korean: bool = False) -> Iterator[Utterance]:
    """Sentences of about 15 words, with ids out of order, as most manifests have them."""
    rng = random.Random(0)
    syllables = [chr(code) for code in range(0xAC00, 0xD7A4, 7)]
    hangul = ["".join(rng.choices(syllables, k=rng.randint(1, 4))) for _ in range(5000)]
    vocabulary = hangul if korean else words()
    for number in rng.sample(range(count), count):
        speaker, chapter = f"{number // 1000:04}", f"{number // 50:06}"
        name = f"{speaker}-{chapter}-{number % 50:04}"
        start = rng.randrange(len(vocabulary) - 25)
        text = " ".join(vocabulary[start : start + rng.randint(5, 25)])
        yield Utterance(name, speaker, f"{speaker}/{chapter}/{name}.flac", text)


def _write(path: Path, lines: Iterable[str]) -> None:
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "wt", **({"compresslevel": 1} if path.suffix == ".gz" else {})) as file:
        file.writelines(line + "\n" for line in lines)


def _json(record: dict) -> str:
    return json.dumps(record, ensure_ascii=False)


def _recording(row: Utterance) -> dict:
    sources = [{"type": "file", "channels": [0], "source": row.path}]
    lengths = {"sampling_rate": 16000, "num_samples": 88000, "duration": 5.5}
    return {"id": row.id, "sources": sources, **lengths}


def _supervision(row: Utterance) -> dict:
    span = {"id": row.id, "recording_id": row.id, "start": 0.0, "duration": 5.5, "channel": 0}
    return {**span, "text": row.text, "speaker": row.speaker}


def _cut(row: Utterance) -> dict:
    span = {"id": row.id, "start": 0, "duration": 5.5, "channel": 0}
    parts = {"supervisions": [_supervision(row)], "recording": _recording(row)}
    return {**span, **parts, "type": "MonoCut"}


def _nemo(row: Utterance) -> str:
    return _json({"audio_filepath": row.path, "duration": 5.5, "text": row.text})


def write_kaldi(path: Path, rows: list[Utterance]) -> None:
    rows = sorted(rows)
    path.mkdir()
    _write(path / "wav.scp", (f"{row.id} {row.path}" for row in rows))
    _write(path / "segments", (f"{row.id} {row.id} 0.25 5.5" for row in rows))
    _write(path / "text", (f"{row.id} {row.text}" for row in rows))
    _write(path / "utt2spk", (f"{row.id} {row.speaker}" for row in rows))


def write_nemo(path: Path, rows: list[Utterance]) -> None:
    _write(path, map(_nemo, rows))


def write_json_array(path: Path, rows: list[Utterance]) -> None:
    _write(path, ["[", ",\n".join(map(_nemo, rows)), "]"])


def write_wenet(path: Path, rows: list[Utterance]) -> None:
    _write(path, (_json({"key": row.id, "wav": row.path, "txt": row.text}) for row in rows))


def write_decomposed(path: Path, rows: list[Utterance]) -> None:
    write_wenet(path, [row._replace(text=unicodedata.normalize("NFD", row.text)) for row in rows])


def write_lhotse(path: Path, rows: list[Utterance]) -> None:
    path.mkdir()
    _write(path / "recordings.jsonl.gz", (_json(_recording(row)) for row in rows))
    _write(path / "supervisions.jsonl.gz", (_json(_supervision(row)) for row in rows))


def write_cuts(path: Path, rows: list[Utterance]) -> None:
    _write(path, (_json(_cut(row)) for row in rows))


def write_common_voice(path: Path, rows: list[Utterance]) -> None:
    header = "client_id\tpath\tsentence\tup_votes\tdown_votes\tage\tgender\taccents\tlocale"
    lines = (f"{row.speaker * 32}\t{row.id}.mp3\t{row.text}\t2\t0\t\t\t\ten" for row in rows)
    _write(path, [header, *lines])


def write_csv(path: Path, rows: list[Utterance]) -> None:
    quoted = ((row, row.text.replace('"', '""')) for row in rows)
    _write(path, ["path,speaker,text", *(f'{r.path},{r.speaker},"{text}"' for r, text in quoted)])


def write_parquet(path: Path, rows: list[Utterance]) -> None:
    pq.write_table(pa.table(list(zip(*rows, strict=True)), names=Utterance._fields), path)


def write_trn(path: Path, rows: list[Utterance]) -> None:
    marks = ["b/ {}", "{}", "아/ {} n/", "(3개)/(세 개) {}", "그+ {}"]
    lines = (f"{row.path} :: {marks[n % 5].format(row.text)}" for n, row in enumerate(rows))
    _write(path, lines)


def write_folder(path: Path, rows: list[Utterance]) -> None:
    chapters: dict[str, list[Utterance]] = {}
    for row in rows:
        chapters.setdefault(row.path.rpartition("/")[0], []).append(row)
    for chapter, members in chapters.items():
        (path / chapter).mkdir(parents=True)
        listed = path / chapter / f"{chapter.replace('/', '-')}.trans.txt"
        _write(listed, (f"{row.id} {row.text}" for row in sorted(members)))
        for row in members:  # listing reads no audio, and links need no inodes
            os.link(listed, path / row.path)


FORMATS: list[tuple[str, str, Callable, bool]] = [
    ("Kaldi directory with segments", "kaldi", write_kaldi, False),
    ("Kaldi directory, Korean", "kaldi-ko", write_kaldi, True),
    ("NeMo JSON lines", "nemo.json", write_nemo, False),
    ("WeNet JSON lines, Korean", "data.list", write_wenet, True),
    ("WeNet JSON lines, Korean in NFD", "nfd.list", write_decomposed, True),
    ("JSON array", "array.json", write_json_array, False),
    ("Lhotse recordings and supervisions, gzipped", "lhotse", write_lhotse, False),
    ("Lhotse cuts, gzipped", "cuts.jsonl.gz", write_cuts, False),
    ("Common Voice TSV", "validated.tsv", write_common_voice, False),
    ("CSV, Korean", "table.csv", write_csv, True),
    ("Parquet", "table.parquet", write_parquet, False),
    ("KsponSpeech .trn", "train.trn", write_trn, True),
    ("Folder in LibriSpeech's layout", "folder", write_folder, False),
]


def _generated(bench: Bench, name: str, write: Callable, count: int, korean: bool) -> Path:
    folder = bench.folder / f"manifests-{count}" / name  # apart, or one would be another's root
    if not (folder / name).exists():
        folder.mkdir(parents=True, exist_ok=True)
        write(partial := bench.scratch(f"partial-{name}"), list(utterances(count, korean)))
        partial.rename(folder / name)
    return folder / name


def _time(program: str, path: Path, count: int) -> tuple[float, float, float]:
    """Seconds, CPU seconds and peak MB."""
    printed = subprocess.check_output([sys.executable, "-c", program, path], text=True).split()
    assert int(printed[0]) == count
    return float(printed[1]), float(printed[2]), float(printed[3])


def measure(bench: Bench) -> Iterator[Row]:
    count = max(100, int(ROWS * bench.scale))
    for title, name, write, korean in FORMATS:
        path = _generated(bench, name, write, count, korean)
        seconds, cpu, peak = min(_time(_OURS, path, count) for _ in range(3))
        yield Row(f"{title}, {count:,} rows", seconds, note=f"{cpu:.1f} s of CPU, {peak:.0f} MB")
    if importlib.util.find_spec("lhotse"):
        count = min(count, PEER_ROWS)
        cuts = _generated(bench, "cuts.jsonl.gz", write_cuts, count, False)
        ours, peer = (_time(program, cuts, count)[0] for program in (_OURS, _LHOTSE))
        yield Row(f"Lhotse cuts, gzipped, {count:,} rows", ours, peer, "Lhotse's CutSet")
