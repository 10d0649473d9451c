"""What WeNet trains from: statistics, units, and a list of audio, whose features it computes."""

import json
from collections.abc import Iterator
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from asrbatch.export import recordings
from asrbatch.export.job import Job

EXPECTS = ("front_end",)
NAMES = ("global_cmvn", "units.txt", "bpe.model", "data.list")

_FIRST_UNITS = ("<blank>", "<unk>", "<sos/eos>")
_USABLE = (
    pc.field("text").is_valid()
    & pc.starts_with(pc.field("audio"), "/")
    & ~pc.ends_with(pc.field("audio"), ".pcm", ignore_case=True)
    & ((pc.field("source_channels") == 1) | (pc.field("channel") == 0))
)


def write(job: Job) -> None:
    sums, squares = job.data.training_feature_cmvn.tolist()
    # Despite WeNet's names, these are plain sums.
    stats = {"mean_stat": sums[:-1], "var_stat": squares[:-1], "frame_num": int(sums[-1])}
    _add_units(job)
    pieces = filter(None, _data_list(job))
    if first := next(pieces, None):
        job.destination.add("data.list", chain([first], pieces))
    job.destination.add("global_cmvn", [json.dumps(stats).encode()])


def _add_units(job: Job) -> None:
    tokenizer = job.data.tokenizer
    if tokenizer is None:
        job.notes.append("there is no units.txt, since the OUT has no tokenizer")
        return
    units = tokenizer.tokens
    if units[0] != _FIRST_UNITS[0] or not set(_FIRST_UNITS) <= set(units):
        units = list(dict.fromkeys([*_FIRST_UNITS, *units]))
        job.notes.append(
            f"units.txt starts with {' '.join(_FIRST_UNITS)}, so its ids are not the tokenizer's"
        )
    job.destination.add("units.txt", (f"{unit} {id}\n".encode() for id, unit in enumerate(units)))
    if "tokenizer.model" in tokenizer.files:
        job.destination.add("bpe.model", [tokenizer.files["tokenizer.model"]])


def _data_list(job: Job) -> Iterator[bytes]:
    """Without copies at other speeds, which WeNet makes for itself."""
    originals = listed = 0
    for batch in job.rows("id", "text", "seconds", *recordings.COLUMNS):
        table = pa.table(batch).filter(pc.field("speed") == 1)
        usable = table.filter(_USABLE)
        originals, listed = originals + len(table), listed + len(usable)
        yield "".join(_lines(usable)).encode()
    if not originals:
        job.notes.append("there is no data.list: WeNet needs the originals, so add 1.0 to --speed")
    elif listed < originals:
        job.notes.append(
            f"data.list lacks {originals - listed:,} of {originals:,} utterances: "
            "WeNet needs a transcript and the first channel of a local audio file with a header"
        )


def _lines(table: pa.Table) -> Iterator[str]:
    encode = json.JSONEncoder(ensure_ascii=False).encode
    columns = table.select(["id", "audio", "text", "start", "seconds"]).to_pydict().values()
    segments = recordings.is_segment(table).to_pylist()
    for id, audio, text, start, seconds, segment in zip(*columns, segments, strict=True):
        span = f', "start": {start}, "end": {round(start + seconds, 7)}' if segment else ""
        yield f'{{"key": {encode(id)}, "wav": {encode(audio)}, "txt": {encode(text)}{span}}}\n'
