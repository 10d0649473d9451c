"""What WeNet trains from: statistics, units, and a list of audio, whose features it computes."""

import json
from typing import Any

import pyarrow.compute as pc

from asrbatch.export import recordings
from asrbatch.export.job import Job

EXPECTS = ("front_end",)
NAMES = ("global_cmvn", "units.txt", "bpe.model", "data.list")

_FIRST_UNITS = ("<blank>", "<unk>", "<sos/eos>")
_ROWS_AT_ONCE = 1 << 16


def write(job: Job) -> dict[str, Any]:
    sums, squares = job.data.training_feature_cmvn.tolist()
    # Despite WeNet's names, these are plain sums.
    stats = {"mean_stat": sums[:-1], "var_stat": squares[:-1], "frame_num": int(sums[-1])}
    return {**_units(job), **_data_list(job), "global_cmvn": json.dumps(stats).encode()}


def _units(job: Job) -> dict[str, bytes]:
    tokenizer = job.data.tokenizer
    if tokenizer is None:
        job.notes.append("there is no units.txt, since the OUT has no tokenizer")
        return {}
    units = tokenizer.tokens
    if units[0] != _FIRST_UNITS[0] or not set(_FIRST_UNITS) <= set(units):
        units = list(dict.fromkeys([*_FIRST_UNITS, *units]))
        job.notes.append(
            f"units.txt starts with {' '.join(_FIRST_UNITS)}, so its ids are not the tokenizer's"
        )
    lists = {"units.txt": "".join(f"{unit} {id}\n" for id, unit in enumerate(units)).encode()}
    if "tokenizer.model" in tokenizer.files:
        lists["bpe.model"] = tokenizer.files["tokenizer.model"]
    return lists


def _data_list(job: Job) -> dict[str, bytearray]:
    """Without copies at other speeds, which WeNet makes for itself."""
    table = job.data.utterances
    table = table.append_column("segment", recordings.is_segment(table))
    originals = table.filter(pc.field("speed") == 1)
    usable = originals.filter(
        pc.field("text").is_valid()
        & pc.starts_with(pc.field("audio"), "/")
        & ~pc.ends_with(pc.field("audio"), ".pcm", ignore_case=True)
        & ((pc.field("source_channels") == 1) | (pc.field("channel") == 0))
    )
    if len(usable) < len(originals):
        job.notes.append(
            f"data.list lacks {len(originals) - len(usable):,} of {len(originals):,} utterances: "
            "WeNet needs a transcript and the first channel of a local audio file with a header"
        )
    lines, encode = bytearray(), json.JSONEncoder(ensure_ascii=False).encode
    columns = usable.select(["id", "audio", "text", "segment", "start", "seconds"])
    for batch in columns.to_batches(_ROWS_AT_ONCE):
        for id, audio, text, segment, start, seconds in zip(
            *batch.to_pydict().values(), strict=True
        ):
            span = f', "start": {start}, "end": {round(start + seconds, 7)}' if segment else ""
            line = f'{{"key": {encode(id)}, "wav": {encode(audio)}, "txt": {encode(text)}{span}}}\n'
            lines += line.encode()
    return {"data.list": lines} if lines else {}
