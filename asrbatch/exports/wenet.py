"""What WeNet trains from: statistics, units, and a list of audio, whose features it computes."""

import json
import re
from collections.abc import Iterator
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from asrbatch.errors import AsrbatchError, UsageError
from asrbatch.exports import recordings
from asrbatch.exports.job import ExportJob
from asrbatch.exports.kaldi_names import without_spaces
from asrbatch.phrases import counted
from asrbatch.tokenizer.codec import Tokenizer
from asrbatch.tokenizer.text import UNKNOWN

EXPECTS = ("front_end",)
NAMES = ("global_cmvn", "units.txt", "bpe.model", "data.list")

_FIRST_UNITS = ("<blank>", "<unk>", "<sos/eos>")
_IDEOGRAPH = re.compile(r"[\u4e00-\u9fff]")  # WeNet makes each a token before it applies bpe.model
_SYMBOL = re.compile(r"<.+>")
_ORIGINAL = pc.field("speed") == 1
_USABLE = (
    pc.field("text").is_valid()
    & pc.starts_with(pc.field("audio"), "/")
    & ~pc.ends_with(pc.field("audio"), ".pcm", ignore_case=True)
    & ((pc.field("source_channels") == 1) | (pc.field("channel") == 0))
)


def check(job: ExportJob) -> None:
    if (tokenizer := job.data.tokenizer) is not None and (cause := _misreading(tokenizer)):
        raise UsageError(f"WeNet would misread this OUT's tokenizer: {cause}")
    listed = job.columns("text", *recordings.COLUMNS).filter(_ORIGINAL & _USABLE)
    if gone := recordings.vanished(listed["audio"]):
        raise AsrbatchError(f"WeNet trains from audio, but {recordings.describe_vanished(gone)}")


def _misreading(tokenizer: Tokenizer) -> str | None:
    """WeNet cuts the text itself: into characters, or in capitals with bpe.model."""
    options = tokenizer.options
    if tokenizer.is_external and "tokenizer.model" not in tokenizer.files:
        return (
            "it cannot load a Hugging Face tokenizer.json; make the OUT with --tokenizer bpe, "
            "or with a SentencePiece .model"
        )
    by_character = options.algorithm == "syllable"
    if options.uses_morphemes or not (by_character or "tokenizer.model" in tokenizer.files):
        kind = "morphemes" if options.uses_morphemes else f"{options.algorithm} units"
        return (
            f"it does not cut text into our {kind}; make the OUT with --tokenizer bpe, unigram or "
            "syllable, and without --pre-split morpheme"
        )
    for marker in options.whole:
        if len(marker) > 1 and (by_character or _IDEOGRAPH.search(marker)):
            return (
                f"it would cut the marker {marker} apart; use --tokenizer bpe or unigram, and "
                "markers without Chinese characters"
            )
    unspelled = {UNKNOWN, *options.controls}
    if tokenizer.is_external:  # its symbols, such as <s> and <0x0A>
        unspelled |= {unit for unit in tokenizer.tokens if _SYMBOL.fullmatch(unit)}
    lower = [unit for unit in tokenizer.tokens if unit != unit.upper() and unit not in unspelled]
    if lower and not by_character:
        ours = "give any --markers in capitals"
        advice = "a --tokenizer that was trained on capitals" if tokenizer.is_external else ours
        return (
            f"it turns transcripts into capitals, so it would never use {lower[0]} or any other "
            f"unit with a small letter; make the OUT with --text-rule upper, and {advice}"
        )
    return None


def write(job: ExportJob) -> None:
    sums, squares = job.data.training_feature_cmvn.tolist()
    # Despite WeNet's names, these are plain sums.
    stats = {"mean_stat": sums[:-1], "var_stat": squares[:-1], "frame_num": int(sums[-1])}
    _add_units(job)
    pieces = filter(None, _data_list(job))
    if first := next(pieces, None):
        job.destination.add("data.list", chain([first], pieces))
    job.destination.add("global_cmvn", [json.dumps(stats).encode()])


def _add_units(job: ExportJob) -> None:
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
    else:
        job.notes.append("units.txt holds characters, so set WeNet's tokenizer to char")


def _data_list(job: ExportJob) -> Iterator[bytes]:
    """Without copies at other speeds, which WeNet makes for itself."""
    originals = listed = done = 0
    ids = job.column("id")
    keys = without_spaces(ids)  # WeNet's results are a key, a space and the words
    if renamed := pc.sum(pc.not_equal(ids, keys)).as_py():
        job.notes.append(f"changed the white space in {counted(renamed, 'id')} to _")
    for batch in job.rows("text", "seconds", *recordings.COLUMNS):
        first, done = done, done + len(batch)
        table = pa.table(batch).append_column("id", keys[first:done]).filter(_ORIGINAL)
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
