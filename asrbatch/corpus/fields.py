"""Which column or JSON field holds what, by its name."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from asrbatch.corpus.choices import TIMES

# For each role, its names. Case, spaces and punctuation do not count.
_NAMES = {
    "audio": "audio_filepath audio_filename audio_path audio_file wav_path wav_filename wav_file "
    "wav audio path file_path file_name file audio_url 경로 파일경로 파일명 파일 음성파일",
    "id": "id utt_id utterance_id utt key 아이디",
    "text": "text sentence transcript transcription txt wrd 전사 문장 텍스트",
    "text_file": "text_filepath text_path txt_path transcript_path",
    "other_text": "normalized_text normalized_transcription raw_text raw_transcription",
    "speaker": "speaker speaker_id spk spk_id client_id 화자",
    "other_speaker": "speaker_name",
    "start": "start offset onset start_time begin begin_time 시작",
    "end": "end end_time stop 끝 종료",
    "duration": "duration dur",
    "channel": "channel channel_selector",
}
KNOWN = tuple(" ".join(_NAMES.values()).split())
NUMERIC = (*TIMES, "channel")

_UNCUT = "start=none,end=none"
# Layouts that are a --columns: where these fields stand together, they mean this.
LAYOUTS = {
    "Common Voice": ("client_id up_votes down_votes", _UNCUT),
    "FunASR": ("key source target", "audio=source,text=target"),
    "fairseq, translation": ("audio n_frames src_text", "text=src_text"),
    "fairseq, recognition": ("audio n_frames tgt_text", "text=tgt_text"),
    "SpeechBrain": ("wav words", "text=words"),
    "SpeechBrain, cut": ("wav.file words", "text=words"),
    "SpeechBrain, times": ("wav.start wav.stop", "start=wav.start:samples,end=wav.stop:samples"),
    "AI-Hub, conversation": (
        "발화정보.stt",
        f"text=발화정보.stt,speaker=녹음자정보.recorderId,{_UNCUT}",
    ),
    "AI-Hub, commands": (
        "전사정보.LabelText",
        f"text=전사정보.LabelText,speaker=화자정보.SpeakerName,{_UNCUT}",
    ),
    "AI-Hub, broadcast": ("utterance.form", "text=utterance.form"),
}


class _Meaning(NamedTuple):
    role: str
    rank: int
    unit: str | None = None


_MEANINGS = {
    name.replace("_", ""): _Meaning(role, rank)
    for role, names in _NAMES.items()
    for rank, name in enumerate(names.split())
}
_TIMED = re.compile(
    r"(.*?)(?:in)?(?:(?P<ms>ms|msec|millis|milliseconds)|(?P<samples>samples?)"
    r"|(?P<s>s|sec|secs|seconds))"
)


def fold(name: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFC", name[:200]).lower())


@lru_cache(4096)
def _meaning(name: str) -> _Meaning | None:
    folded = fold(name)
    if folded in _MEANINGS:
        return _MEANINGS[folded]
    timed = _TIMED.fullmatch(folded)
    if timed and (plain := _MEANINGS.get(timed[1])) and plain.role in TIMES:
        return plain._replace(unit=timed.lastgroup)
    outer, dot, inner = name.partition(".")
    if dot and role_of(outer) == "audio" and role_of(inner) in ("audio", *NUMERIC):
        return _meaning(inner)
    return None


def role_of(name: str) -> str | None:
    return meaning.role if (meaning := _meaning(name)) else None


def unit_of(name: str) -> str | None:
    """The unit that a time's name states, as in `start_ms`."""
    timed = _TIMED.fullmatch(fold(name))
    return timed.lastgroup if timed and (timed.lastgroup != "s" or _meaning(name)) else None


def roles(names: Iterable[str]) -> dict[str, list[str]]:
    """The names that could fill each role."""
    found: dict[str, list[str]] = {}
    for meaning, name in sorted((known[:2], name) for name in names if (known := _meaning(name))):
        found.setdefault(meaning[0], []).append(name)
    starts = found.get("start", [])
    if any("onset" in fold(name) for name in starts):  # its partner `offset` is the end
        for name in [name for name in starts if "offset" in fold(name)]:
            starts.remove(name)
            found.setdefault("end", []).append(name)
    return found


def is_index(names: Iterable[str]) -> bool:
    """Whether these are the columns of an OUT's utterances.parquet, in whatever form."""
    names = set(names)
    return "speed" in names and bool(names & {"sums_row", "spliced_frames", "source_rate"})


def is_common_voice(names: Iterable[str]) -> bool:
    return "clientid" in map(fold, names)
